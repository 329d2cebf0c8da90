"""An audit's runs, a few at a time, until a deadline. Each is played once, even if the audit is stopped in between."""

import asyncio
import shutil
import time
from pathlib import Path

from splitrange.errors import InputError, RunError
from splitrange.settings.loading import flatten
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.records import OUT_OF_TIME
from splitrange_orchestrator.concurrency import cancel_all
from splitrange_orchestrator.experiment.request import Request
from splitrange_orchestrator.launch.slots import Slots
from splitrange_orchestrator.results.records import Result
from splitrange_orchestrator.results.stored_run import is_run, read_result
from splitrange_orchestrator.runner.forked_runs import ForkedRuns


class UnfinishedError(Exception):
    """A run gave no result. The message says why."""


class Runner:
    """Runs start in the order in which they are asked for."""

    def __init__(self, folder: Path, forked: ForkedRuns, slots: Slots, deadline: float) -> None:
        self._folder, self._forked, self._slots, self._deadline = folder.absolute(), forked, slots, deadline
        self._runs: dict[str, asyncio.Task[Result]] = {}
        self.jobs, self.has_run_out = slots.jobs, False

    async def result_of(self, name: str, settings: Settings) -> Result:
        if name not in self._runs:
            self._runs[name] = asyncio.create_task(self._run(name, settings))
        if (result := await asyncio.shield(self._runs[name])).was_disturbed:
            raise UnfinishedError("in its run a client missed a round, or a round had no average")
        return result

    def weights_of(self, name: str) -> str:
        return str(self._folder / name / "target.safetensors")

    async def aclose(self) -> None:
        await cancel_all(self._runs.values())

    async def _run(self, name: str, settings: Settings) -> Result:
        out = self._folder / name
        if is_run(out) and (earlier := read_result(out)).status == "completed" and not earlier.was_disturbed:
            return earlier
        if not is_run(out) or read_result(out).was_disturbed:
            shutil.rmtree(out, ignore_errors=True)
        request = Request(name, flatten(settings.model_dump(mode="json")))
        try:
            async with asyncio.timeout(self._deadline - time.monotonic()), self._slots.take() as variables:
                if time.monotonic() > self._deadline:
                    raise TimeoutError
                return read_result(await self._forked.run(request, out, variables, resumes=is_run(out)))
        except TimeoutError as error:
            self.has_run_out = True
            raise UnfinishedError(OUT_OF_TIME) from error
        except (InputError, RunError) as error:
            raise UnfinishedError(f"its run failed: {error}") from error
