"""What is known of a run so far. Every change reaches the run folder at once."""

import time

import numpy as np
from numpy.typing import NDArray

from splitrange_orchestrator.records import Result, RoundRecord, Timing
from splitrange_orchestrator.run_folder import RunFolder
from splitrange_orchestrator.tally import step_seconds


class Journal:
    def __init__(self, run: str, folder: RunFolder) -> None:
        self.folder = folder
        self.result = Result(run=run)
        self.rounds: list[RoundRecord] = []
        self.generated_images: NDArray[np.uint8] | None = None
        self.inversion_images: dict[str, NDArray[np.uint8]] = {}
        self._began = time.monotonic()
        self.note()

    def note(self, **fields: object) -> None:
        timing = Timing(total_seconds=time.monotonic() - self._began, step_seconds=step_seconds(self.rounds))
        self.result = self.result.model_copy(update={**fields, "rounds": len(self.rounds), "timing": timing})
        self.folder.write_result(self.result)

    def add_round(self, record: RoundRecord) -> None:
        self.folder.append_round(record)
        self.rounds.append(record)
        self.note()
