"""The target before round 1."""

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.defences.activation import starting_halves
from splitrange.defences.client import ClientDefence, client_defences
from splitrange.models.halves import DEFENCE_LAYERS, Halves, State, snapshot
from splitrange.seeds import derive_seed
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment


def starting_target(experiment: Experiment, truth: GroundTruth) -> Halves:
    settings = experiment.settings
    with Compute.choose("cpu", "float32").seeded(derive_seed(settings.seed, "target")):
        halves = starting_halves(truth.spec, settings.model.weights, truth.defence)
    for half in halves if truth.fitted_defences else ():
        half.load_state_dict(truth.fitted_defences, strict=False)
    return halves


def defences_to_fit(experiment: Experiment, truth: GroundTruth) -> list[ClientDefence]:
    defences = client_defences(truth.defence, truth.spec) if experiment.model_info.is_trained else []
    return [it for it in defences if type(it).fit is not ClientDefence.fit]


def fit_defences(experiment: Experiment, truth: GroundTruth) -> State:
    """The work of a trained model's owner, on its training images. Only the defences' own weights are kept."""
    settings, target = experiment.settings, starting_target(experiment, truth)
    compute, seed = Compute.choose(settings.train.device, settings.train.precision), derive_seed(settings.seed, "fit")
    images = BatchStream(truth.data.train, truth.statistics, Augmentation.of(settings.data), compute, seed, evened=True)
    with compute.seeded(seed):
        for defence in defences_to_fit(experiment, truth):
            defence.fit(target, images, compute)
    return {name: it for half in target for name, it in snapshot(half).items() if name.startswith(DEFENCE_LAYERS)}
