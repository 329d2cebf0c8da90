"""Runs of `splitrange run`, a few at a time, until a deadline."""

import asyncio
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from splitrange.settings.schema import Settings
from splitrange.settings.writing import to_toml
from splitrange_orchestrator.records import Result
from splitrange_orchestrator.units import duration

OUT_OF_TIME = "the time ran out"


class UnfinishedError(Exception):
    """A run gave no result. The message says why."""


class Runner:
    """Runs start in the order in which they are asked for."""

    def __init__(self, folder: Path, jobs: int, cores: int, deadline: float, say: Callable[[str], None]) -> None:
        self.folder = folder
        self.deadline = deadline
        self.finished = 0
        self._turns = asyncio.Semaphore(jobs)
        # joblib, which counts the usable cores, heeds the first. Torch heeds the second until it is told that count.
        share = str(max(1, cores // jobs))
        self._environment = os.environ | {"LOKY_MAX_CPU_COUNT": share, "OMP_NUM_THREADS": share}
        self._say = say

    async def run(self, name: str, settings: Settings, latest_start: float) -> Result:
        async with self._turns:
            if (began := time.monotonic()) > min(latest_start, self.deadline):
                raise UnfinishedError(OUT_OF_TIME)
            try:
                result = await self._run(name, settings)
            except UnfinishedError as error:
                self._say(f"{name}: {error}")
                raise
        self.finished += 1
        left = max(0, self.deadline - time.monotonic())
        self._say(f"{name}: done in {duration(time.monotonic() - began)}; {duration(left)} of the budget left")
        return result

    async def _run(self, name: str, settings: Settings) -> Result:
        file = self.folder / f"{name}.toml"
        file.write_text(to_toml(settings), "utf-8")
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "splitrange_orchestrator", "run", file, "--out", self.folder / name),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
            env=self._environment,
        )
        try:
            _, errors = await asyncio.wait_for(process.communicate(), self.deadline - time.monotonic())
        except TimeoutError as error:
            raise UnfinishedError(OUT_OF_TIME) from error
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.communicate()
            file.unlink()  # the run's folder has its settings
        if process.returncode:
            last_words = (
                errors.decode(errors="replace").strip().rpartition("\n")[2].strip(" -").removeprefix("Failed: ")
            )
            raise UnfinishedError(f"its run failed: {last_words or f'exit status {process.returncode}'}")
        return Result.model_validate_json((self.folder / name / "result.json").read_bytes())
