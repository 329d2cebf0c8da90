"""Many runs from one process that has imported torch. Each is forked from it, and forks its own services."""

import os
import signal
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.request import Request
from splitrange_orchestrator.launch.cores import usable_cores
from splitrange_orchestrator.launch.forking import Forkserver, fork_ahead
from splitrange_orchestrator.runner.supervisor import model_code
from splitrange_orchestrator.runner.worker import play, read_ending

_RUN_CODE = [
    f"splitrange_orchestrator.{name}"
    for name in ("runner.start", "runner.rollback", "runner.connection", "evaluation.probes", "report.page")
]


class ForkedRuns:
    def __init__(self, forkserver: Forkserver) -> None:
        self._forkserver = forkserver

    async def run(self, request: Request, out: Path, variables: Mapping[str, str], *, resumes: bool) -> Path:
        """Gives the completed run's folder. Cancelling it stops the run in order."""
        forkserver, orders = self._forkserver, {"name": request.name, "values": request.values, "out": out}
        ticket = forkserver.fork(out.name, f"{__name__}:_play", variables=variables, resumes=resumes, **orders)

        def has_ended() -> bool:
            return "exit_code" in forkserver.latest(ticket)

        try:
            await forkserver.wait_for(has_ended)
        finally:
            if pid := forkserver.latest(ticket).get("pid"):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
                await forkserver.wait_for(has_ended)
        log = forkserver.log_of(out.name)
        errors = log.read_text(errors="replace") if log.exists() else ""
        return read_ending(errors, forkserver.latest(ticket)["exit_code"] or 0)


@asynccontextmanager
async def open_forked_runs(experiment: Experiment) -> AsyncIterator[ForkedRuns]:
    """For runs of that experiment's model."""
    with TemporaryDirectory() as logs:
        forkserver = Forkserver(Path(logs), [*_RUN_CODE, __name__, *model_code(experiment)])
        await forkserver.open()
        try:
            yield ForkedRuns(forkserver)
        finally:
            await forkserver.stop()


def _play(tell: Callable[..., None], variables: dict[str, str], **orders: Any) -> None:
    import torch  # which the forkserver has loaded

    tell(pid=os.getpid())
    os.environ.update(variables)
    fork_ahead()
    torch.set_num_threads(usable_cores())
    play(**orders)
