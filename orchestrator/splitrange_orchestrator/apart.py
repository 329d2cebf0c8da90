"""A run in a process of its own, for a sweep, an audit or a Python program.

The process reads one line of orders. Its standard input then stays open for as long as the run is wanted, so it
stops in order however its caller ends. Its last line on standard error says how it went.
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

from splitrange.errors import InputError, Interrupted, RunError
from splitrange_orchestrator.request import Request
from splitrange_services.environment import spare_full_collections

_LONGEST_LINE = 2**24


async def run_apart(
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
        *(sys.executable, "-P", "-m", "splitrange_orchestrator.apart"),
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
    listening = asyncio.create_task(_last_words(process, on_line))
    try:
        last_words = await asyncio.shield(listening)
    finally:
        process.stdin.close()
        await listening
    try:
        ending = dict(json.loads(last_words))
    except (ValueError, TypeError) as error:
        code = process.returncode or 0
        cause = f"it was killed by {signal.Signals(-code).name}" if code < 0 else last_words
        raise RunError(cause or f"it ended with exit status {code}") from error
    if "folder" in ending:
        return Path(ending["folder"])
    raise InputError(*ending["problems"]) if "problems" in ending else RunError(ending["failure"])


async def _last_words(process: asyncio.subprocess.Process, on_line: Callable[[str], object]) -> str:
    assert process.stdout is not None
    assert process.stderr is not None
    errors = asyncio.create_task(process.stderr.read())
    async for line in process.stdout:
        on_line(line.decode(errors="replace").rstrip("\n"))
    await process.wait()
    return (await errors).decode(errors="replace").strip().rpartition("\n")[2]


def _stop_when_unwanted() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _obey() -> None:
    spare_full_collections()
    from splitrange_orchestrator.run_command import resume_experiment, run_experiment

    orders = json.loads(sys.stdin.readline())
    threading.Thread(target=_stop_when_unwanted, daemon=True).start()
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        request, out = Request(orders["name"], orders["values"]), orders["out"] and Path(orders["out"])
        folder = resume_experiment(out, request=request) if orders["resumes"] else run_experiment(request, out)
        ending: dict[str, object] = {"folder": str(folder)}
    except InputError as error:
        ending = {"problems": error.problems}
    except (RunError, OSError, Interrupted) as error:
        ending = {"failure": str(error)}
    sys.stdout.flush()
    print(f"\n{json.dumps(ending)}", file=sys.stderr, flush=True)
    os._exit(0)  # unloading torch takes most of a second, and nothing may be said after that line


if __name__ == "__main__":
    _obey()
