"""The floor under every defence of the server half: what a few real images are worth behind the client half."""

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.train_me import TrainMe
from splitrange.models.halves import State, build_halves, snapshot
from splitrange.seeds import derive_seed
from splitrange.settings.schema import Settings
from splitrange_orchestrator.ground_truth import GroundTruth


def train_floor(settings: Settings, truth: GroundTruth, client_half: State) -> State:
    """The surrogate of Train-ME. It sends no query, so it needs no service."""
    compute, seed = Compute.choose(settings.train.device, settings.train.precision), derive_seed(settings.seed, "floor")
    augmentation = Augmentation.of(settings.data)
    samples = BatchStream(truth.shards.floor, truth.statistics, augmentation, compute, seed, evened=True)
    knowledge = AttackerKnowledge(
        truth.spec, truth.train, samples, None, 0, compute, seed, truth.public_weights, settings.attack.lr_factor or 1
    )
    attack = TrainMe(settings.attack, knowledge)
    half = compute.place(build_halves(truth.spec).client).eval()
    half.load_state_dict(client_half)
    with compute.seeded(seed):
        attack.finish(half)
    surrogate = attack.surrogate()
    assert surrogate is not None
    return snapshot(surrogate)
