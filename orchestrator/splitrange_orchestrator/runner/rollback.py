"""Running the rounds again from the last checkpoint, whenever a party is lost that the run cannot do without."""

from contextlib import aclosing
from dataclasses import replace
from functools import partial

from grpc import StatusCode

from splitrange.errors import LostError, RunError
from splitrange.settings.loading import with_values
from splitrange_orchestrator.evaluation.model_thread import in_model_thread
from splitrange_orchestrator.experiment.fingerprints import lasting_fingerprint
from splitrange_orchestrator.experiment.target import defences_to_fit, fit_defences
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.dropouts import Dropouts
from splitrange_orchestrator.federation.recovery import Recovery, RollbackError
from splitrange_orchestrator.federation.setups import build_setups
from splitrange_orchestrator.results.checkpoints import Checkpoints
from splitrange_orchestrator.results.contributor_log import ContributorLog
from splitrange_orchestrator.runner.context import Run
from splitrange_orchestrator.runner.loop import run_rounds
from splitrange_orchestrator.runner.provenance import describe_hardware
from splitrange_orchestrator.runner.resumption import roll_back
from splitrange_orchestrator.units import plain_text
from splitrange_services.transport.statuses import RefusedError

_MOST_TRIES = 3


async def run_with_rollbacks(run: Run, federation: Federation, recovery: Recovery) -> None:
    if defences_to_fit(run.experiment, run.truth):
        run.view.show_stage("fitting the defence into the trained model")
        fitted = await in_model_thread(fit_defences, run.experiment, run.truth)
        run = replace(run, truth=replace(run.truth, fitted_defences=fitted))
    writer, say = run.writer, run.view.show_note
    contributor_log = ContributorLog(Checkpoints(writer.folder.path).path, run.fingerprint)
    furthest, in_vain = -1, 0
    while True:
        try:
            async with aclosing(Dropouts(run.schedule, recovery, contributor_log, writer.rounds, say)) as dropouts:
                await _configure(run, recovery, dropouts)
                return await _try_rounds(run, federation, recovery, dropouts)
        except LostError as error:
            cause = await recovery.cause_of_death(*run.schedule.parties) or plain_text(str(error))
        except RollbackError as error:
            cause = str(error)
        in_vain = 0 if len(writer.rounds) > furthest else in_vain + 1
        furthest = max(furthest, len(writer.rounds))
        if in_vain == _MOST_TRIES:
            raise RunError(f"{cause}. The run has gone back {_MOST_TRIES} times and got no further")
        if run.fingerprint and run.fingerprint != lasting_fingerprint(run.settings):
            raise RunError(f"{cause}. The run cannot go back, since its data or code have changed")
        say(f"A party is lost: {cause}")
        roll_back(writer, cause, run.settings, run.schedule, say)
        run.metrics.setbacks.inc()


async def _configure(run: Run, recovery: Recovery, dropouts: Dropouts) -> None:
    # At first a missing client is more likely a mistake than a fault.
    is_first = not (run.writer.result.resumed or run.writer.result.setbacks)
    setups = partial(build_setups, run.experiment, run.truth, run.schedule)
    configured, dropouts.absent = await recovery.configure_all(setups, [] if is_first else run.schedule.honest)
    run.writer.update(hardware=(hardware := describe_hardware(configured)))
    # Parties on unlike machines may resolve `auto` differently, and then it stays `auto`.
    chosen = {"train.device": hardware.devices, "train.precision": hardware.precisions}
    agreed = {key: values[0] for key, values in chosen.items() if len(values) == 1}
    run.writer.folder.write_settings(with_values(run.settings, agreed))


async def _try_rounds(run: Run, federation: Federation, recovery: Recovery, dropouts: Dropouts) -> None:
    try:
        await run_rounds(run, federation, dropouts)
    except (LostError, RefusedError) as error:
        # The party that fails a call need not be the one that is lost, and one that was started anew refuses it.
        if isinstance(error, LostError) or error.status is StatusCode.FAILED_PRECONDITION:
            await recovery.check_alive(dropouts.scored_attacker)
        raise
