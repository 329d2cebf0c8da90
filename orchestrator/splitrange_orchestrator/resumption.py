"""Taking up a run that did not complete."""

import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from splitrange.errors import InputError
from splitrange_orchestrator.checkpoints import Checkpoints
from splitrange_orchestrator.digests import lasting_fingerprint
from splitrange_orchestrator.experiment import Experiment
from splitrange_orchestrator.journal import Journal
from splitrange_orchestrator.records import Result
from splitrange_orchestrator.run_folder import RunFolder
from splitrange_orchestrator.schedule import Schedule


def take_up(
    folder: RunFolder, earlier: Result, experiment: Experiment, schedule: Schedule, say: Callable[[str], None]
) -> Journal:
    """A journal that stands where the newest sound checkpoint does, or at the start if there is none."""
    checkpoint, damaged = Checkpoints(folder.path).newest()
    if checkpoint and checkpoint.manifest.fingerprint != lasting_fingerprint(experiment.settings):
        raise InputError(
            f"the settings, data, plug-in code or version of splitrange have changed since {checkpoint.folder} was "
            f"written; put them back, or delete {checkpoint.folder.parent} to start again from round 0"
        )
    for it in damaged:
        say(f"{it} is damaged, and is not used.")
        with suppress(OSError):
            shutil.rmtree(it)
    kept = len(checkpoint.manifest.rounds) if checkpoint else 0
    say(f"Going on from round {kept}." if checkpoint else "There is no checkpoint, so the run starts again.")
    # What a client has sent stays sent. It may also have uploaded in the round that was cut short.
    lost = range(kept + 1, min(earlier.rounds + 1, experiment.settings.training_rounds) + 1)
    uploads = Counter(earlier.lost_uploads) + Counter(name for number in lost for name in schedule.plan(number).roster)
    seconds = earlier.timing.total_seconds if earlier.timing else 0
    return Journal(
        Result(run=earlier.run, resumed=earlier.resumed + 1, lost_uploads=uploads), folder, checkpoint, seconds
    )
