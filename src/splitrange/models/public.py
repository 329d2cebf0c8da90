"""Finding the published weights that a trained model began from."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from torch.nn.functional import cosine_similarity

from splitrange.errors import InputError
from splitrange.models.halves import Halves, State, without_defences
from splitrange.models.weight_files import read_tensors
from splitrange.models.weights import classifier_of

# Fine-tuning leaves most layers near 1, and models that were trained apart are near 0.
_RELATED = 0.5
# A published model may differ by its classifier, of up to 21,843 classes in timm.
_CLASSIFIER_BYTES = 4 * 21_843 * 2048


def find_public_weights(target: Halves, named: str | None = None) -> tuple[Path, State] | None:
    """Among those that timm and torchvision have downloaded to this machine. Without the classifier's.

    A `named` file is the only one that is considered.
    """
    classifier, whole = classifier_of(target), target.client.state_dict() | target.server.state_dict()
    wanted = {name: it for name, it in without_defences(whole).items() if name.rpartition(".")[0] != classifier}
    size, best, found = sum(it.nbytes for it in wanted.values()), _RELATED, None
    for file in (it for it in _downloads() if named in (None, str(it))):
        with suppress(InputError, OSError):
            if size / 3 < file.stat().st_size < 2 * size + _CLASSIFIER_BYTES:
                state = _fitted(read_tensors(file, "attack.weights"), wanted)
                if (likeness := _likeness(state, wanted)) > best:
                    best, found = likeness, (file, state)
    return found


def _downloads() -> Iterator[Path]:
    """Other publishers' files in the hub's cache may be private."""
    home = Path(os.environ.get("HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")))
    hub = Path(os.environ.get("HF_HUB_CACHE", home / "hub")).expanduser().absolute()
    yield from sorted(hub.glob("models--timm--*/snapshots/*/*.safetensors"))
    yield from sorted(Path(torch.hub.get_dir(), "checkpoints").glob("*.pth"))


def _fitted(public: State, wanted: State) -> State:
    """Under the model's names, which have a prefix if it wraps the published one, as `self.backbone`."""
    prefixes = {name.removesuffix(first) for first in list(public)[:8] for name in wanted if name.endswith(first)}

    def under(prefix: str) -> State:
        renamed = {prefix + name: it for name, it in public.items() if prefix + name in wanted}
        return {name: it.to(wanted[name]) for name, it in renamed.items() if it.shape == wanted[name].shape}

    return max(map(under, sorted(prefixes)), key=len, default={})


def _likeness(public: State, wanted: State) -> float:
    """The mean cosine of the layers' weights, by their size. A layer that the file lacks counts as 0."""
    matrices = {name: it.flatten() for name, it in wanted.items() if it.dim() > 1}
    shared = matrices.keys() & public.keys()
    total = sum(len(matrices[it]) * float(cosine_similarity(matrices[it], public[it].flatten(), 0)) for it in shared)
    return total / max(1, sum(map(len, matrices.values())))
