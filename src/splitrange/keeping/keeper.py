"""Saving a party's state as one safetensors file, and putting it back."""

import hashlib
import json
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from splitrange.errors import RunError
from splitrange.keeping.describing import Describer, UnsavableError
from splitrange.keeping.rebuilding import Rebuilder

_TREE = "state.json"


class Keeper:
    """Made as soon as its party is. Two parties built alike number their objects alike, which is how a saved
    state can name a function or a shard of images without holding it."""

    def __init__(self, roots: Mapping[str, object]) -> None:
        self._refusal: str | None = None
        self._originals = weakref.WeakValueDictionary[int, object]()  # what a party drops must not stay in memory
        describer = Describer()
        try:
            _describe(describer, roots)
        except UnsavableError as error:
            self._refusal = str(error)
        for number, it in enumerate(describer.objects):
            with suppress(TypeError):  # a list or a tuple, which is saved by its contents
                self._originals[number] = it
        self._build = hashlib.sha256(repr([type(it).__name__ for it in describer.objects]).encode()).hexdigest()

    def save(self, roots: Mapping[str, object]) -> bytes:
        if self._refusal:
            raise UnsavableError(self._refusal)
        describer = Describer({id(it): number for number, it in self._originals.items()})
        tree = json.dumps({"build": self._build, "roots": _describe(describer, roots)}).encode()
        return save(_apart(describer.tensors) | {_TREE: torch.frombuffer(bytearray(tree), dtype=torch.uint8)})

    def restore(self, saved: bytes) -> dict[str, Any]:
        tensors = load(saved)
        tree = json.loads(tensors[_TREE].numpy().tobytes())
        if tree["build"] != self._build:
            raise RunError(
                "the checkpoint is of a party that was built differently, perhaps by another version of torch"
            )
        rebuilder = Rebuilder(dict(self._originals), tensors)
        return {name: rebuilder.rebuild(node) for name, node in tree["roots"].items()}


def _describe(describer: Describer, roots: Mapping[str, object]) -> dict[str, Any]:
    return {name: describer.describe(it, name.lstrip("_")) for name, it in roots.items()}


def _apart(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that share memory. Only those are copied, as a state can be gigabytes."""
    seen, apart = set(), {}
    for key, tensor in tensors.items():
        plain = tensor.cpu().contiguous()
        apart[key] = plain.clone() if (place := plain.untyped_storage().data_ptr()) in seen else plain
        seen.add(place)
    return apart
