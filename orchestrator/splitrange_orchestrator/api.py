"""Runs from Python. Each has processes of its own, so the caller's event loop, signals and torch are left alone."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from pydantic import Field

from splitrange.errors import InputError, RunError
from splitrange.settings.writing import toml_value
from splitrange_orchestrator.experiment.prepare import prepare_request
from splitrange_orchestrator.experiment.python_objects import with_objects_saved
from splitrange_orchestrator.experiment.request import read_request
from splitrange_orchestrator.results.records import Result, RoundRecord
from splitrange_orchestrator.results.stored_run import StoredRun
from splitrange_orchestrator.runner.worker import run_in_subprocess

__all__ = ["CompletedRun", "InputError", "RunError", "run", "run_async"]

PathLike = str | os.PathLike[str]
Overrides = Mapping[str, object] | Sequence[str]


class CompletedRun(Result):
    """The fields of `result.json`, which `model_dump()` gives as a dictionary, and two more."""

    #: Where the report, the models and the logs are.
    folder: Path = Field(exclude=True)
    #: The lines of `rounds.jsonl`.
    history: list[RoundRecord] = Field(exclude=True, repr=False)


def run(
    source: PathLike = "demo", overrides: Overrides | None = None, out: PathLike | None = None, *, quiet: bool = False
) -> CompletedRun:
    """Plays one run, as `splitrange run` does, and waits for it. It also works inside a running event loop.

    Args:
        source: A preset's name or a TOML file.
        overrides: Settings to change: a mapping, with dotted keys or nested, or a list of `KEY=VALUE`. `model.name`
            may be an `nn.Module`, `data.source` may be `(images, labels)` or a mapping of an `.npz` file's arrays,
            and a plug-in may be its class.
        out: A new or empty folder. The default is one under `runs/`.
        quiet: Print neither the progress nor the verdict.

    Raises:
        InputError: The settings or the files are bad, and nothing was started. Its `problems` lists each fault.
        RunError: The run failed. Its folder has the logs.
        KeyboardInterrupt: Once the services have stopped. `splitrange resume` can go on with the run.
    """
    # A loop of its own in another thread, since this one's may be running.
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(run_async(source, overrides, out, quiet=quiet))
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)


async def run_async(
    source: PathLike = "demo", overrides: Overrides | None = None, out: PathLike | None = None, *, quiet: bool = False
) -> CompletedRun:
    """`run`, for a program whose event loop must stay free. Cancelling it stops the run."""
    request = read_request(os.fspath(source), _assignments(overrides or []))
    if request.problems:
        prepare_request(request)  # which lists them with all the others
    # So that a plug-in named as `module:Class` is found wherever the caller would find it.
    variables = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    folder = await run_in_subprocess(
        request,
        None if out is None else Path(os.path.expanduser(out)),  # noqa: ASYNC240, PTH111
        variables,
        on_line=lambda line: quiet or print(line, flush=True),
    )
    stored = StoredRun.read(folder)
    return CompletedRun(**dict(stored.result), folder=folder.absolute(), history=stored.rounds)


def _assignments(overrides: Overrides) -> list[str]:
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else list(overrides)
    return [f"{key}={toml_value(_plain(key, value))}" for key, value in with_objects_saved(overrides).items()]


def _plain(key: str, value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # numpy's and torch's numbers
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    if not isinstance(value, str | int | float):
        raise InputError(f"{key} = {value!r} is no number, text, path or list; write auto or none as text")
    return value
