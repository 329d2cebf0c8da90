"""A run in a process of its own, for a sweep or a Python program.

The process reads one line of orders. Its standard input then stays open for as long as the run is wanted, so it
stops in order however its caller ends. A marked line on standard error says how it went.
"""

import asyncio
import io
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from subprocess import PIPE
from typing import NoReturn

from splitrange.errors import InputError, Interrupted, RunError
from splitrange.settings.loading import Values
from splitrange_orchestrator.experiment.request import Request
from splitrange_services.runtime.tuning import tune_process

_LONGEST_LINE = 2**24
# Others write there too, even after the process has gone: Python's resource tracker, for one.
_ENDING = "\nsplitrange ending: "


async def run_in_subprocess(
    request: Request,
    out: Path | None,
    variables: Mapping[str, str],
    *,
    on_line: Callable[[str], object] = lambda line: None,
    locks: Sequence[int] = (),
    resumes: bool = False,
) -> Path:
    """Gives the completed run's folder. The process holds the open files `locks` for as long as it lives."""
    process = await asyncio.create_subprocess_exec(
        # -P: a random.py in the user's folder must not stand in for the real one.
        *(sys.executable, "-P", "-m", "splitrange_orchestrator.runner.worker"),
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env={**os.environ, **variables},
        pass_fds=locks,
        limit=_LONGEST_LINE,
        # Ctrl-C then reaches only the caller.
        start_new_session=True,
    )
    assert process.stdin is not None
    orders = {"name": request.name, "values": request.values, "out": out, "resumes": resumes}
    process.stdin.write(f"{json.dumps(orders, default=str)}\n".encode())
    listening = asyncio.create_task(_listen(process, on_line))
    try:
        errors = await asyncio.shield(listening)
    finally:
        process.stdin.close()
        await listening
    return read_ending(errors, process.returncode or 0)


def read_ending(errors: str, exit_code: int) -> Path:
    """From a run's standard error: its folder, if it completed."""
    if _ENDING not in errors:
        last_words = errors.strip().rpartition("\n")[2]
        cause = f"it was killed by {signal.Signals(-exit_code).name}" if exit_code < 0 else last_words
        raise RunError(cause or f"it ended with exit status {exit_code}")
    ending = json.loads(errors.rpartition(_ENDING)[2].partition("\n")[0])
    if "folder" in ending:
        return Path(ending["folder"])
    raise InputError(*ending["problems"]) if "problems" in ending else RunError(ending["failure"])


async def _listen(process: asyncio.subprocess.Process, on_line: Callable[[str], object]) -> str:
    """Gives its standard error."""
    assert process.stdout is not None
    assert process.stderr is not None
    errors = asyncio.create_task(process.stderr.read())
    async for line in process.stdout:
        on_line(line.decode(errors="replace").rstrip("\n"))
    await process.wait()
    return (await errors).decode(errors="replace")


def _stop_when_unwanted() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    tune_process()
    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_when_unwanted, daemon=True).start()
    play(**orders)


def play(name: str, values: Values, out: str | None, resumes: bool) -> NoReturn:
    from splitrange_orchestrator.runner.start import resume_experiment, run_experiment

    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        request, path = Request(name, values), Path(out) if out else None
        folder = resume_experiment(path, request=request) if path and resumes else run_experiment(request, path)
        ending: dict[str, object] = {"folder": str(folder)}
    except InputError as error:
        ending = {"problems": error.problems}
    except (RunError, OSError, Interrupted) as error:
        ending = {"failure": str(error)}
    sys.stdout.flush()
    print(_ENDING + json.dumps(ending), file=sys.stderr, flush=True)
    os._exit(0)  # unloading torch takes most of a second


if __name__ == "__main__":
    main()
