"""An audit's runs, a few at a time, until a deadline."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path

from splitrange.errors import InputError, RunError
from splitrange.settings.loading import flatten
from splitrange.settings.schema import Settings
from splitrange_orchestrator.experiment.request import Request
from splitrange_orchestrator.launch.slots import Slots
from splitrange_orchestrator.results.records import Result
from splitrange_orchestrator.results.stored_run import read_result
from splitrange_orchestrator.runner.worker import run_in_subprocess
from splitrange_orchestrator.units import duration

OUT_OF_TIME = "the time ran out"


class UnfinishedError(Exception):
    """A run gave no result. The message says why."""


class Runner:
    """Runs start in the order in which they are asked for."""

    def __init__(self, folder: Path, slots: Slots, deadline: float, say: Callable[[str], None]) -> None:
        self.folder = folder
        self.deadline = deadline
        self.finished = 0
        self._slots = slots
        self._say = say

    async def run(self, name: str, settings: Settings, latest_start: float) -> Result:
        async with self._slots.take() as variables:
            if (began := time.monotonic()) > min(latest_start, self.deadline):
                raise UnfinishedError(OUT_OF_TIME)
            try:
                result = await self._run(name, settings, variables)
            except UnfinishedError as error:
                self._say(f"{name}: {error}")
                raise
        self.finished += 1
        left = max(0, self.deadline - time.monotonic())
        self._say(f"{name}: done in {duration(time.monotonic() - began)}; {duration(left)} of the budget left")
        return result

    async def _run(self, name: str, settings: Settings, variables: dict[str, str]) -> Result:
        request = Request(name, flatten(settings.model_dump(mode="json")))
        try:
            async with asyncio.timeout(self.deadline - time.monotonic()):
                result = read_result(await run_in_subprocess(request, self.folder / name, variables))
        except TimeoutError as error:
            raise UnfinishedError(OUT_OF_TIME) from error
        except (InputError, RunError) as error:
            raise UnfinishedError(f"its run failed: {error}") from error
        if result.was_disturbed:
            raise UnfinishedError("in its run a client missed a round, or a round had no average")
        return result
