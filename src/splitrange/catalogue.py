"""Every model, attack, defence and cipher, listed once. Entries are import paths, so reading this needs no torch."""

from importlib.util import find_spec
from typing import NamedTuple


class ModelEntry(NamedTuple):
    builder: str
    layers: int


class BackendEntry(NamedTuple):
    cipher: str
    library: str


MODELS = {"vgg11": ModelEntry("splitrange.models.vgg:vgg11", layers=11)}

ATTACKS = {"emgan": "splitrange.extraction.emgan:Emgan"}

REPLY_DEFENCES = {
    "none": "splitrange.defences.reply:ReplyDefence",
    "loss-dispatch": "splitrange.defences.loss_dispatch:LossDispatch",
}

# In order of preference.
BACKENDS = {
    "pyfhel": BackendEntry("splitrange.encryption.pyfhel_cipher:PyfhelCipher", "Pyfhel"),
    "tenseal": BackendEntry("splitrange.encryption.tenseal_cipher:TensealCipher", "tenseal"),
}


def installed_backends() -> list[str]:
    return [name for name, entry in BACKENDS.items() if find_spec(entry.library)]
