"""What is known of a run so far. Every change reaches the run folder at once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from splitrange.errors import Interrupted
from splitrange_orchestrator.results.checkpoints import Checkpoint
from splitrange_orchestrator.results.folder import RunFolder
from splitrange_orchestrator.results.records import Result, RoundRecord, Timing
from splitrange_orchestrator.results.tally import step_seconds, tally_absences


class ResultWriter:
    """A run that is resumed begins with its `checkpoint`'s rounds, and with the `seconds` that it has taken."""

    def __init__(
        self, result: Result, folder: RunFolder, checkpoint: Checkpoint | None = None, seconds: float = 0
    ) -> None:
        self.folder = folder
        self.result = result
        self._began = time.monotonic() - seconds
        self.roll_back(checkpoint)

    def roll_back(self, checkpoint: Checkpoint | None, **fields: object) -> None:
        self.checkpoint = checkpoint
        self.rounds: list[RoundRecord] = list(checkpoint.manifest.rounds) if checkpoint else []
        self.update(**fields)
        self.folder.write_rounds(self.rounds)

    def update(self, **fields: object) -> None:
        fields |= {
            "rounds": len(self.rounds),
            "absences": tally_absences(self.rounds),
            "unaveraged_rounds": [record.round for record in self.rounds if record.unaveraged],
            "timing": Timing(total_seconds=time.monotonic() - self._began, step_seconds=step_seconds(self.rounds)),
        }
        self.result = self.result.model_copy(update=fields)
        self.folder.write_result(self.result)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            with self.folder.reserving_room():
                yield
        except BaseException as error:
            if self.result.status == "running":
                is_stopped = isinstance(error, Interrupted | KeyboardInterrupt)
                self.update(status="interrupted" if is_stopped else "failed", error=str(error) or repr(error))
            raise

    def add_round(self, record: RoundRecord) -> None:
        self.folder.append_round(record)
        self.rounds.append(record)
        self.update()
