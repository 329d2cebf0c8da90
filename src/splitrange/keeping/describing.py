"""From objects to a JSON tree and its tensors. What cannot be described whole is refused, never left out."""

import enum
import functools
import random
import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from splitrange.compute.convolutions import Subsampling
from splitrange.data.dataset import Images
from splitrange.errors import RunError
from splitrange.settings.plugins import MODULE_PREFIX

Node = Any

# One that the party was built with is taken never to change, and is not written down.
_CONSTANTS = (
    *(Images, BaseModel, torch.fx.Graph, torch._ops.OpOverload, torch._ops.OpOverloadPacket, enum.Enum),
    *(type, ModuleType, FunctionType, BuiltinFunctionType, functools.partial),
)
# These say nothing of the run: the versions of a state dict's layers, and the type in `Counter[str]()`.
_LABELS = {"_metadata", "__orig_class__"}


class UnsavableError(RunError):
    """A party holds something that cannot be written down."""


class Describer:
    """Numbers objects as it meets them. `originals` maps the ids of those that the party was built with to theirs."""

    def __init__(self, originals: Mapping[int, int] | None = None) -> None:
        self.objects: list[object] = []
        self.tensors: dict[str, Tensor] = {}
        self._numbers: dict[int, int] = {}
        self._originals = originals

    def describe(self, it: object, path: str) -> Node:
        if it is None or type(it) in (bool, int, float, str):
            return it
        if id(it) in self._numbers:
            return {"same": self._numbers[id(it)]}
        number = self._numbers[id(it)] = len(self.objects)
        self.objects.append(it)  # which also keeps its id from being used again
        original = number if self._originals is None else self._originals.get(id(it))
        node = {"number": number} | ({} if original is None else {"original": original})
        return node | self._contents(it, path, is_original=original is not None)

    def _contents(self, it: Any, path: str, *, is_original: bool) -> dict[str, Node]:
        def items(values: Any) -> list[Node]:
            return [self.describe(value, f"{path}[…]") for value in values]

        def attributes(values: Mapping[str, object]) -> dict[str, Node]:
            saved = [name for name, value in values.items() if name not in _LABELS and not is_kernel(value)]
            return {name: self.describe(values[name], f"{path}.{name}") for name in saved}

        match it:
            case Tensor() if type(it) in (Tensor, nn.Parameter) and it.layout is torch.strided:
                layout = {"stride": it.stride(), "device": str(it.device), "learns": it.requires_grad and it.is_leaf}
                gradient = self.describe(it.grad, f"{path}.grad") if it.is_leaf else None
                return {"kind": "tensor", "class": _name(type(it)), "at": self._keep(it), **layout, "grad": gradient}
            case np.ndarray() | np.generic() if it.dtype.kind in "biufc":
                raw = torch.from_numpy(np.frombuffer(bytearray(it.tobytes()), np.uint8)) if it.size else torch.empty(0)
                form = {"dtype": it.dtype.str, "shape": it.shape, "is_scalar": isinstance(it, np.generic)}
                return {"kind": "array", "at": self._keep(raw), **form}
            case np.random.Generator():
                return {"kind": "numpy random", "state": self.describe(dict(it.bit_generator.state), path)}
            case random.Random() if type(it) is random.Random:
                return {"kind": "random", "state": self.describe(it.getstate(), path)}
            case torch.Generator():
                return {"kind": "torch random", "at": self._keep(it.get_state()), "device": str(it.device)}
            case torch.device() | PurePath():
                return {"kind": "text", "class": _name(type(it)), "text": str(it)}
            case slice() | range():
                return {"kind": "span", "class": _name(type(it)), "items": items([it.start, it.stop, it.step])}
            case bytes():
                return {"kind": "bytes", "hex": it.hex()}
            case torch.dtype() | torch.memory_format():
                return {"kind": "named", "name": ["torch", str(it).removeprefix("torch.")]}
            case FunctionType() if is_original and it.__closure__ and not it.__module__.startswith("torch"):
                return {"kind": "closure", "items": items(cell.cell_contents for cell in it.__closure__)}
            case _ if is_original and isinstance(it, _CONSTANTS):
                return {"kind": "constant"}
            case type() | FunctionType() | BuiltinFunctionType() if _has_name(it):
                return {"kind": "named", "name": _name(it)}
            case MethodType() if getattr(it.__self__, it.__name__, None) == it:
                return {"kind": "method", "of": self.describe(it.__self__, path), "name": it.__name__}
            case BaseModel() if _has_name(type(it)):
                return {"kind": "model", "class": _name(type(it)), "attributes": attributes(dict(it))}
            case dict() if _is_bare(it):
                factory = self.describe(it.default_factory, path) if isinstance(it, defaultdict) else None
                pairs = [[self.describe(key, path), self.describe(value, f"{path}[…]")] for key, value in it.items()]
                return {"kind": "dict", "class": _name(type(it)), "factory": factory, "items": pairs}
            case list() | tuple() | set() | frozenset() | deque() if _is_bare(it):
                limit = it.maxlen if isinstance(it, deque) else None
                return {"kind": "collection", "class": _name(type(it)), "limit": limit, "items": items(it)}
            case _ if is_original and _saves_itself(it):
                return {"kind": "own state", "state": self.describe(it.state_dict(), f"{path}.state_dict()")}
            case _ if _is_plain(type(it)) and (is_original or _has_name(type(it))):
                return {"kind": "object", "class": _name(type(it)), "attributes": attributes(vars(it))}
        raise UnsavableError(f"{path} is a {type(it).__qualname__}, which cannot be saved")

    def _keep(self, tensor: Tensor) -> str:
        self.tensors[key := str(len(self.tensors))] = tensor.detach()
        return key


def find_named(name: list[str]) -> Any:
    """Only among the modules that are loaded, so that no checkpoint can have code run."""
    place, qualified = name
    if place.lower().endswith(".py"):
        plugins = [key for key in list(sys.modules) if key.startswith(MODULE_PREFIX) and _place(key) == place]
        place = plugins[-1] if plugins else place
    found = sys.modules.get(place)
    return functools.reduce(lambda owner, part: getattr(owner, part, None), qualified.split("."), found)


def _name(it: Any) -> list[str]:
    return [_place(it.__module__ or ""), it.__name__ if isinstance(it, BuiltinFunctionType) else it.__qualname__]


def _place(module: str) -> str:
    """A plug-in's module is named after its path, which may be another when the run is resumed."""
    return Path(sys.modules[module].__file__ or "").name if module.startswith(MODULE_PREFIX) else module


def is_kernel(it: object) -> bool:
    """It is no part of a layer's state, and a checkpoint that was written without it must still fit."""
    return isinstance(it, Subsampling)


def _has_name(it: object) -> bool:
    return find_named(_name(it)) is it


def _is_bare(container: object) -> bool:
    return _has_name(type(container)) and getattr(container, "__dict__", {}).keys() <= _LABELS


def _is_plain(kind: Any) -> bool:
    """Whether all of an instance's state is in its `__dict__`."""
    has_slots = any(set(vars(base).get("__slots__", ())) - {"__dict__", "__weakref__"} for base in kind.__mro__)
    is_python = kind.__new__ is object.__new__ or issubclass(kind, nn.Module)
    return bool(kind.__dictoffset__) and is_python and not has_slots


def _saves_itself(it: object) -> bool:
    """Not torch's own, whose state dicts leave out a layer's mode, and which weights an optimiser moves."""
    methods = [getattr(type(it), name, None) for name in ("state_dict", "load_state_dict")]
    return all(method and not method.__module__.startswith("torch") for method in methods)
