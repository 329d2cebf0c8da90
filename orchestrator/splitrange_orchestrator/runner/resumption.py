"""Going back to a checkpoint: in a run that has lost a party, or to take up one that did not complete."""

import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from splitrange.errors import InputError, UnsavableError
from splitrange.settings.schema import Settings
from splitrange_orchestrator.experiment.fingerprints import lasting_fingerprint
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.results.checkpoints import STATE_FORMAT, Checkpoint, Checkpoints
from splitrange_orchestrator.results.folder import RunFolder
from splitrange_orchestrator.results.records import Result, Setback
from splitrange_orchestrator.results.writer import ResultWriter


def resume(
    folder: RunFolder, earlier: Result, experiment: Experiment, schedule: Schedule, say: Callable[[str], None]
) -> ResultWriter:
    """A writer that stands where the newest sound checkpoint does, or at the start if there is none."""
    checkpoint = _newest(folder, experiment.settings, say)
    result = Result(
        run=earlier.run,
        resumed=earlier.resumed + 1,
        setbacks=earlier.setbacks,
        lost_uploads=_lost_uploads(earlier, checkpoint, schedule),
    )
    return ResultWriter(result, folder, checkpoint, earlier.timing.total_seconds if earlier.timing else 0)


def roll_back(
    writer: ResultWriter, cause: str, settings: Settings, schedule: Schedule, say: Callable[[str], None]
) -> None:
    earlier, checkpoint = writer.result, _newest(writer.folder, settings, say)
    setbacks = [*earlier.setbacks, Setback(rounds=earlier.rounds, back_to=_rounds_in(checkpoint), cause=cause)]
    writer.roll_back(checkpoint, setbacks=setbacks, lost_uploads=_lost_uploads(earlier, checkpoint, schedule))


def _newest(folder: RunFolder, settings: Settings, say: Callable[[str], None]) -> Checkpoint | None:
    checkpoint, damaged = Checkpoints(folder.path).newest()
    if checkpoint and checkpoint.manifest.fingerprint != lasting_fingerprint(settings):
        raise InputError(
            f"the settings, data or plug-in code have changed since {checkpoint.folder} was "
            f"written; put them back, or delete {checkpoint.folder.parent} to start again from round 0"
        )
    if checkpoint and checkpoint.manifest.state_format != STATE_FORMAT:
        _require_migration(checkpoint, settings)
    for it in damaged:
        say(f"{it} is damaged, and is not used.")
        with suppress(OSError):
            shutil.rmtree(it)
    kept = _rounds_in(checkpoint)
    say(f"Going on from round {kept}." if checkpoint else "There is no checkpoint, so the run starts again.")
    return checkpoint


def _require_migration(checkpoint: Checkpoint, settings: Settings) -> None:
    """Before anything in the run's folder is changed."""
    if checkpoint.manifest.state_format > STATE_FORMAT:
        raise InputError(f"{checkpoint.folder} was written by a later version; upgrade splitrange")
    from splitrange_orchestrator.results.migration import migrate  # imports torch

    try:
        for party in checkpoint.manifest.sha256:
            migrate(checkpoint.file_of(party), settings)
    except UnsavableError as error:
        raise InputError(
            f"{checkpoint.folder} is from splitrange 0.6.0, and {error}. It has been left as it is: finish the run "
            f"with 0.6.0, or delete {checkpoint.folder.parent} to start again from round 0"
        ) from error


def _rounds_in(checkpoint: Checkpoint | None) -> int:
    return len(checkpoint.manifest.rounds) if checkpoint else 0


def _lost_uploads(earlier: Result, checkpoint: Checkpoint | None, schedule: Schedule) -> dict[str, int]:
    """What a client has sent stays sent. It may also have uploaded in the round that was cut short."""
    lost = range(_rounds_in(checkpoint) + 1, min(earlier.rounds + 1, schedule.training_rounds) + 1)
    return Counter(earlier.lost_uploads) + Counter(name for number in lost for name in schedule.plan(number).roster)
