"""The floor under every defence of the server half: what a few real images are worth behind the client half."""

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.train_me import TrainMe
from splitrange.models.halves import State, build_halves, snapshot
from splitrange.seeds import derive_seed
from splitrange.settings.schema import Settings
from splitrange_orchestrator.briefing import GroundTruth


def train_floor(settings: Settings, truth: GroundTruth, client_half: State) -> State:
    """The surrogate of Train-ME. It sends no query, so it needs no service."""
    compute, seed = Compute.choose(settings.train.device, settings.train.precision), derive_seed(settings.seed, "floor")
    samples = BatchStream(truth.shards.floor, truth.statistics, Augmentation.of(settings.data), compute, seed)
    attack = TrainMe(settings.attack, AttackerKnowledge(truth.spec, settings.train, samples, None, 0, compute, seed))
    half = compute.place(build_halves(truth.spec).client).eval()
    half.load_state_dict(client_half)
    with compute.seeded(seed):
        attack.finish(half)
    surrogate = attack.surrogate()
    assert surrogate is not None
    return snapshot(surrogate)
