"""Running a sweep's unfinished cells, a few at a time."""

import asyncio
import shutil
from collections.abc import Callable, Sequence

from splitrange.errors import InputError, RunError
from splitrange_orchestrator.experiment.fingerprints import Fingerprints
from splitrange_orchestrator.launch.slots import Slots
from splitrange_orchestrator.runner.worker import run_in_subprocess
from splitrange_orchestrator.sweep.folder import SweepFolder
from splitrange_orchestrator.sweep.plan import Cell
from splitrange_orchestrator.sweep.progress import Progress

_LOOK_SECONDS = 1


class Runner:
    def __init__(self, folder: SweepFolder, slots: Slots, progress: Progress, on_end: Callable[[], None]) -> None:
        self.failures: dict[str, str] = {}
        self._folder, self._slots, self._progress, self._on_end = folder, slots, progress, on_end

    async def run(self, cells: Sequence[Cell]) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for cell in cells:
                    group.create_task(self._see_to(cell))
        except ExceptionGroup as failed:
            raise failed.exceptions[0] from None

    async def _see_to(self, cell: Cell) -> None:
        """A cell that another invocation has goes to the back, to be taken up if that one fails to finish it."""
        while True:
            async with self._slots.take() as variables:
                with self._folder.claim(cell.fingerprint) as lock:
                    if lock is not None:
                        await self._finish(cell, variables, lock)
                        return
            await asyncio.sleep(_LOOK_SECONDS)

    async def _finish(self, cell: Cell, variables: dict[str, str], lock: int) -> None:
        if not self._folder.is_done(cell.fingerprint):
            try:
                await self._run(cell, variables, lock)
            except (InputError, RunError) as error:
                self.failures[cell.name] = "; ".join(str(error).splitlines())
        self._progress.end(cell, self.failures.get(cell.name))
        self._on_end()

    async def _run(self, cell: Cell, variables: dict[str, str], lock: int) -> None:
        # Or the result of new code would be kept, and used again, as that of the old.
        if await asyncio.to_thread(Fingerprints().of, cell.settings) != cell.current:
            raise RunError("its code, weights or images have changed since the sweep began")
        out = self._folder.folder_for(cell.fingerprint, cell.variant.name, cell.settings.seed)
        if not (earlier := self._folder.run_of(cell.fingerprint)):
            shutil.rmtree(out, ignore_errors=True)  # it was stopped before it had written a result
        self._progress.begin(cell, earlier.result.rounds if earlier else 0)
        watching = asyncio.create_task(self._watch(cell))
        try:
            await run_in_subprocess(cell.request, out, variables, locks=[lock], resumes=earlier is not None)
        finally:
            watching.cancel()

    async def _watch(self, cell: Cell) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            self._folder.look_again()
            run = self._folder.run_of(cell.fingerprint)
            self._progress.advance(cell, run.result.rounds if run else 0)
