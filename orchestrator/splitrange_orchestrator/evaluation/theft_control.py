"""The control of a theft that failed: the same run again, with no defence."""

from collections.abc import Callable
from dataclasses import replace

from splitrange.scoring.scores import score_relabelled
from splitrange.settings.loading import flatten, validate
from splitrange_orchestrator.evaluation.referee import Referee
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.round import train_and_average
from splitrange_orchestrator.federation.setups import build_setups


async def run_control(
    experiment: Experiment, federation: Federation, on_round: Callable[[int], None]
) -> tuple[float, float]:
    """The balanced accuracies of the target and of the surrogate. The services forget the run that they had."""
    values = flatten(experiment.settings.model_dump()) | {"defence.client": "none", "defence.reply": "none"}
    settings = validate(values)[0]  # which drops the options of plug-ins that are now switched off
    experiment = replace(experiment, settings=settings, spec=experiment.spec.undefended())
    truth, schedule = GroundTruth.of(experiment), Schedule(experiment)
    assert schedule.attacker is not None
    await federation.configure(build_setups(experiment, truth, schedule, federation.addresses))
    for number in range(1, settings.rounds + 1):
        on_round(number)
        await train_and_average(schedule.plan(number), federation)
    await federation.finish([schedule.attacker], schedule.plan(settings.rounds))
    final = await Referee(federation, truth, schedule.attacker, settings.train.device).evaluate(settings.rounds)
    if final.stolen_labels is None:
        return final.target.balanced_accuracy, 0
    stolen = score_relabelled(final.stolen_labels, truth.data.test.labels)
    return final.target.balanced_accuracy, stolen.balanced_accuracy
