"""Every model, attack, defence and cipher, listed once. Entries are import paths, so reading this needs no torch."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple


class ModelEntry(NamedTuple):
    """`first_linear` is the number of the first linear layer. `width` and `cut` are what `auto` comes to."""

    builder: str
    layers: int
    first_linear: int
    width: int
    cut: int


class Needs(NamedTuple):
    """What an attack or a defence asks of a run. A plug-in states it as its class attribute `needs`."""

    real_samples: bool = False
    auxiliary_images: bool = False
    linear_server_half: bool = False
    linear_client_layer: bool = False
    #: The first layer is linear, and each update is of one image.
    linear_first_layer: bool = False
    #: The client half is made of layers that `inversion/replica.py` can stand in for.
    replicable_half: bool = False
    #: The fewest clients in a round, for a defence that compares them.
    peers: int = 1
    #: An inversion attack that needs them is the split server's. Any other is the aggregator's, and gets updates.
    #: A client defence that needs them guards them, so an audit tries it against leaks and not against theft.
    activations: bool = False
    #: An attack that learns from nothing else has not broken down if it is sent none.
    only_replies: bool = False
    #: An attack that learns from the answers of `mode = inference`, and not from the replies of training.
    answers: bool = False
    #: An attack that needs none is in no round, and gets only the final client half.
    queries: bool = True
    #: The name of an option that holds how many steps are enough for an attack. It then joins no more rounds.
    steps_option: str | None = None
    #: If a client defence needs none, the split server sends none, to anyone.
    replies: bool = True
    #: It draws from the operating system, so no run with it repeats.
    secret_noise: bool = False
    #: A client defence whose `guarantee` gives an ε, which the verdict then states.
    states_epsilon: bool = False
    #: A plug-in attack's claim to be as strong as ours. Without it, its failure does not show that a defence held.
    conclusive: bool = False
    #: An inversion attack that a little noise or masking stops, where a search may go on. Its failure shows nothing.
    brittle: bool = False


class Entry(NamedTuple):
    """A built-in class takes its own `needs` from here."""

    path: str
    needs: Needs = Needs()


@dataclass(frozen=True, eq=False)
class Kind:
    """`key` is the setting that chooses one, and each is derived from one of the `bases`."""

    key: str
    bases: tuple[str, ...]
    built_in: dict[str, Entry]
    takes_several: bool = False


class BackendEntry(NamedTuple):
    """`ciphers` is by scheme."""

    library: str
    ciphers: dict[str, str]


MODELS = {
    "vgg11": ModelEntry("splitrange.models.vgg:vgg11", layers=11, first_linear=9, width=16, cut=6),
    "mlp": ModelEntry("splitrange.models.small:mlp", layers=3, first_linear=1, width=256, cut=1),
    "convnet": ModelEntry("splitrange.models.small:convnet", layers=4, first_linear=4, width=16, cut=2),
    "resnet20": ModelEntry("splitrange.models.residual:resnet20", layers=11, first_linear=11, width=16, cut=7),
    "resnet18": ModelEntry("splitrange.models.residual:resnet18", layers=10, first_linear=10, width=64, cut=5),
    "resnet50": ModelEntry("splitrange.models.residual:resnet50", layers=18, first_linear=18, width=64, cut=8),
    "mobilenetv2": ModelEntry("splitrange.models.residual:mobilenetv2", layers=20, first_linear=20, width=32, cut=11),
}

ATTACKS = {
    "emgan": Entry("splitrange.extraction.emgan:Emgan"),
    "emgan-plus": Entry("splitrange.extraction.emgan_plus:EmganPlus"),
    "mimic": Entry("splitrange.extraction.mimic:Mimic"),
    "linear-head": Entry(
        "splitrange.extraction.linear_head:LinearHead", Needs(linear_server_half=True, only_replies=True)
    ),
    "craft-me": Entry("splitrange.extraction.craft_me:CraftMe"),
    "gan-me": Entry("splitrange.extraction.gan_me:GanMe"),
    "gm-me": Entry(
        "splitrange.extraction.gm_me:GmMe",
        Needs(auxiliary_images=True, only_replies=True, steps_option="gm_query_steps"),
    ),
    "train-me": Entry("splitrange.extraction.train_me:TrainMe", Needs(real_samples=True, queries=False)),
    "train-me-online": Entry("splitrange.extraction.train_me:OnlineTrainMe", Needs(real_samples=True)),
    "softtrain-me": Entry("splitrange.extraction.softtrain_me:SoftTrainMe", Needs(real_samples=True)),
    "knockoff": Entry("splitrange.extraction.knockoff:Knockoff", Needs(answers=True, auxiliary_images=True)),
}

INVERSION_ATTACKS = {
    "ig": Entry("splitrange.inversion.inverting_gradients:InvertingGradients"),
    "analytic": Entry(
        "splitrange.inversion.analytic:Analytic", Needs(linear_first_layer=True, replicable_half=True, brittle=True)
    ),
    "span": Entry("splitrange.inversion.span.attack:Span", Needs(brittle=True)),
    "decoder": Entry("splitrange.inversion.decoding:DecoderAttack", Needs(activations=True)),
}

# The attacks by which verdicts and audits measure a model: the strongest in general, and in each special case.
STRONGEST, AGAINST_DEFENCES, AGAINST_LINEAR_HALF, WITH_OTHER_IMAGES = "emgan-plus", "mimic", "linear-head", "gm-me"
AGAINST_ACTIVATIONS, AGAINST_INFERENCE = "decoder", "knockoff"

REPLY_DEFENCES = {
    "none": Entry("splitrange.defences.reply:ReplyDefence"),
    "loss-dispatch": Entry("splitrange.defences.loss_dispatch:LossDispatch"),
    # A median of fewer clients singles nobody out.
    "peer-check": Entry("splitrange.defences.peer_check:PeerCheck", Needs(peers=3)),
}

# In the order in which they act, however they are listed in the settings: noise must not be pruned away again.
CLIENT_DEFENCES = {
    "local-heads": Entry("splitrange.defences.local_heads:LocalHead", Needs(replies=False)),
    "nopeek": Entry("splitrange.defences.nopeek:NoPeek", Needs(activations=True)),
    "activation-noise": Entry("splitrange.defences.activation_noise:ActivationNoise", Needs(activations=True)),
    "quantise": Entry("splitrange.defences.quantise:Quantise", Needs(activations=True)),
    "bottleneck": Entry("splitrange.defences.bottleneck:Bottleneck", Needs(activations=True)),
    "l1": Entry("splitrange.defences.l1:L1"),
    "soteria": Entry("splitrange.defences.soteria:Soteria", Needs(linear_client_layer=True)),
    "outpost": Entry("splitrange.defences.outpost:Outpost"),
    "noise": Entry("splitrange.defences.noise:GradientNoise"),
    "dp": Entry("splitrange.defences.privacy:ClipAndNoise", Needs(secret_noise=True, states_epsilon=True)),
}

ATTACK = Kind("attack.name", ("splitrange.extraction.attack:ExtractionAttack",), ATTACKS)
INVERSION_ATTACK = Kind(
    "inversion.attack",
    ("splitrange.inversion.attack:InversionAttack", "splitrange.inversion.activation_attack:ActivationAttack"),
    INVERSION_ATTACKS,
)
REPLY_DEFENCE = Kind("defence.reply", ("splitrange.defences.reply:ReplyDefence",), REPLY_DEFENCES)
CLIENT_DEFENCE = Kind(
    "defence.client", ("splitrange.defences.client:ClientDefence",), CLIENT_DEFENCES, takes_several=True
)
KINDS = (ATTACK, INVERSION_ATTACK, REPLY_DEFENCE, CLIENT_DEFENCE)

SCHEDULES = {
    "sync": "splitrange.training.schedules:SyncTrainer",
    "v1": "splitrange.training.schedules:CopyingTrainer",
    "v2": "splitrange.training.schedules:SequentialTrainer",
}

# Each optimiser's usual learning rate for an untrained model.
OPTIMISERS = {"sgd": 0.02, "adam": 1e-3, "adamw": 1e-3}

SCHEMES = ("bfv", "ckks")

# In order of preference.
BACKENDS = {
    "pyfhel": BackendEntry(
        "Pyfhel",
        {
            "bfv": "splitrange.encryption.pyfhel_cipher:PyfhelBfv",
            "ckks": "splitrange.encryption.pyfhel_cipher:PyfhelCkks",
        },
    ),
    "tenseal": BackendEntry(
        "tenseal",
        {
            "bfv": "splitrange.encryption.tenseal_cipher:TensealBfv",
            "ckks": "splitrange.encryption.tenseal_cipher:TensealCkks",
        },
    ),
}


def installed_backends() -> list[str]:
    return [name for name, entry in BACKENDS.items() if find_spec(entry.library)]
