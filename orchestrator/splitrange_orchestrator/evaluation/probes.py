"""The probe rounds that suit a run's inversion attack."""

from collections.abc import Callable

from splitrange.models.halves import State
from splitrange_orchestrator.evaluation.activation_inversion import ActivationProbes
from splitrange_orchestrator.evaluation.update_inversion import UpdateProbes
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.federation.calls import Federation


def probes_for(
    experiment: Experiment,
    truth: GroundTruth,
    schedule: Schedule,
    federation: Federation,
    client_half: State,
    on_progress: Callable[[float], None],
) -> ActivationProbes | UpdateProbes:
    if experiment.settings.inversion.attacks_activations:
        return ActivationProbes(experiment, truth, schedule, federation, client_half, on_progress)
    return UpdateProbes(experiment.settings, truth, schedule, federation, on_progress)
