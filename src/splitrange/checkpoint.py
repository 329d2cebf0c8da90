"""A party's `state_dict` as the bytes of one safetensors file, and back. Loading one runs no code."""

import json
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from splitrange.errors import UnsavableError

StateDict = dict[str, Any]

#: The name of the bytes that hold, as JSON, all but the tensors' values.
TREE = "state.json"
# What an attack or a defence is built with.
_GIVEN = {"options", "knowledge", "spec"}
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set}


class Stateful:
    """An attack or a defence. One that keeps anything in attributes of its own overrides both methods."""

    def state_dict(self) -> StateDict:
        """What it carries from round to round: numbers, text, tensors and arrays, in dicts, lists, tuples and sets."""
        return {}

    def load_state_dict(self, state: StateDict) -> None:
        """Called between rounds, on an object that has just been built with the same settings."""


def state_of(it: Stateful) -> StateDict:
    """Refuses what an inherited `state_dict` would leave out, since a run would silently go on without it."""
    if unsaved := unsaved_attributes(type(it), vars(it)):
        name = type(it).__name__
        raise UnsavableError(f"{name} keeps {', '.join(unsaved)}; give {name} state_dict and load_state_dict")
    return it.state_dict()


def unsaved_attributes(kind: type, attributes: Iterable[str]) -> list[str]:
    """Those that are new to the class from which `kind` inherits its `state_dict`."""
    owner = next(base for base in kind.__mro__ if "state_dict" in vars(base))
    known = {name for base in owner.__mro__ for name in vars(base).get("__static_attributes__", ())}
    return [] if owner is kind else [name for name in attributes if name not in known | _GIVEN]


def to_bytes(state: StateDict) -> bytes:
    tensors: dict[str, Tensor] = {}
    storages: set[int] = set()

    def keep(tensor: Tensor) -> str:
        plain = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory. Only those are copied, as a state can be gigabytes.
        storage = plain.untyped_storage().data_ptr()
        tensors[key := str(len(tensors))] = plain.clone() if storage in storages else plain
        storages.add(storage)
        return key

    def encode(it: Any, path: str) -> Any:
        if it is None or type(it) in (bool, int, float, str):
            return it
        if isinstance(it, Tensor) and it.layout is torch.strided:
            return {"tensor": keep(it), "stride": it.stride(), "device": str(it.device)}
        if isinstance(it, np.ndarray | np.generic) and it.dtype.kind in "biuf":
            return {"array": keep(torch.from_numpy(np.array(it))), "is_scalar": isinstance(it, np.generic)}
        if type(it) in (dict, OrderedDict):
            return {"dict": [[encode(key, path), encode(value, f"{path}[{key!r}]")] for key, value in it.items()]}
        if type(it) in _COLLECTIONS.values():
            return {type(it).__name__: [encode(item, f"{path}[{place}]") for place, item in enumerate(it)]}
        raise UnsavableError(
            f"{path} is a {type(it).__name__}; have state_dict give only numbers, text, tensors and arrays, "
            "in plain dicts, lists, tuples and sets"
        )

    tree = json.dumps(encode(state, "state")).encode()
    return save(tensors | {TREE: torch.frombuffer(bytearray(tree), dtype=torch.uint8)})


def from_bytes(saved: bytes) -> StateDict:
    tensors = load(saved)

    def decode(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        if "tensor" in node:
            return with_layout(tensors[node["tensor"]], node["stride"], node["device"])
        if "array" in node:
            array = tensors[node["array"]].numpy()
            return array[()] if node["is_scalar"] else array
        ((kind, items),) = node.items()
        if kind == "dict":
            return {decode(key): decode(value) for key, value in items}
        return _COLLECTIONS[kind](map(decode, items))

    state: StateDict = decode(json.loads(tensors[TREE].numpy().tobytes()))
    return state


def with_layout(values: Tensor, stride: list[int], device: str) -> Tensor:
    """In the memory layout that it was saved from, on which both the rounding and the fused optimisers depend."""
    values = values.to(device)
    is_dense = 1 + sum((size - 1) * step for size, step in zip(values.shape, stride, strict=True)) == values.numel()
    return values.new_empty_strided(values.shape, stride).copy_(values) if is_dense else values
