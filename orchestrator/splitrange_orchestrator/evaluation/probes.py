"""The probe rounds that suit a run's inversion attacks."""

import itertools
from collections.abc import Callable

from splitrange.data.dataset import Pixels
from splitrange.models.halves import State
from splitrange_orchestrator.evaluation.activation_inversion import ActivationProbes
from splitrange_orchestrator.evaluation.update_inversion import UpdateProbes
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.results.records import InversionResult
from splitrange_orchestrator.verdicts.leak_outcome import worst_result


async def run_probes(
    experiment: Experiment,
    truth: GroundTruth,
    schedule: Schedule,
    federation: Federation,
    client_half: State,
    on_stage: Callable[[str], None],
    on_progress: Callable[[float], None],
) -> tuple[InversionResult, dict[str, Pixels]]:
    """The result and the gallery of the server that found more."""
    settings, attempts = experiment.settings, itertools.count(1)
    stages: dict[str, ActivationProbes | UpdateProbes] = {}
    results: list[InversionResult] = []

    def on_share(done: float) -> None:
        on_progress((len(results) + done) / len(stages))

    # First, since the split server keeps the activations of every probe until it decodes them.
    if settings.activation_attack:
        stages["decoding activations"] = ActivationProbes(
            experiment, truth, schedule, federation, client_half, on_share, attempts
        )
    if settings.attacks_updates:
        stages["inverting updates"] = UpdateProbes(experiment, truth, schedule, federation, on_share, attempts)
    for stage, probes in stages.items():
        on_stage(stage)
        results.append(await probes.run())
        results[-1].attack = settings.inversion.attack
    worst = worst_result(results)
    gallery = list(stages.values())[results.index(worst)].gallery
    worst.other_server = next((it for it in results if it is not worst), None)
    return worst, gallery
