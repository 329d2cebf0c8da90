"""Every model, attack, defence and cipher, listed once. Entries are import paths, so reading this needs no torch."""

from importlib.util import find_spec
from typing import NamedTuple


class ModelEntry(NamedTuple):
    """`first_linear` is the number of the first linear layer. `width` and `cut` are what `auto` comes to."""

    builder: str
    layers: int
    first_linear: int
    width: int
    cut: int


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

ATTACKS = {"emgan": "splitrange.extraction.emgan:Emgan"}

INVERSION_ATTACKS = {
    "ig": "splitrange.inversion.inverting_gradients:InvertingGradients",
    "analytic": "splitrange.inversion.analytic:Analytic",
}

REPLY_DEFENCES = {
    "none": "splitrange.defences.reply:ReplyDefence",
    "loss-dispatch": "splitrange.defences.loss_dispatch:LossDispatch",
}

# In the order in which they act, however they are listed in the settings: noise must not be pruned away again.
CLIENT_DEFENCES = {
    "soteria": "splitrange.defences.soteria:Soteria",
    "outpost": "splitrange.defences.outpost:Outpost",
    "noise": "splitrange.defences.noise:GradientNoise",
    "dp": "splitrange.defences.privacy:ClipAndNoise",
}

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
