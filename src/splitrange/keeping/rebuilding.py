"""From a JSON tree and its tensors back to objects, in a party that was just built as the saved one had been."""

import random
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from splitrange.errors import RunError
from splitrange.keeping.describing import Node, find_named, is_kernel


class Rebuilder:
    """The `originals` are changed in place, so that whatever else refers to one of them still does."""

    def __init__(self, originals: Mapping[int, object], tensors: Mapping[str, Tensor]) -> None:
        self._originals = originals
        self._tensors = tensors
        self._built: dict[int, object] = {}

    def rebuild(self, node: Node) -> Any:
        if not isinstance(node, dict):
            return node
        if "same" in node:
            return self._built[node["same"]]
        it = self._built[node["number"]] = self._make(node, self._originals.get(node.get("original", -1)))
        self._fill(it, node)
        return it

    def _make(self, node: Node, original: Any) -> Any:
        """What can change is made empty and filled later, since its contents may refer back to it."""
        match node["kind"]:
            case "constant" | "closure" | "own state":
                return original
            case "object":
                return object.__new__(_named(node["class"])) if original is None else original
            case "tensor":
                return self._tensor(node, original)
            case "array":
                array = self._tensors[node["at"]].numpy().view(node["dtype"]).reshape(node["shape"]).copy()
                return array[()] if node["is_scalar"] else array
            case "numpy random":
                state = self.rebuild(node["state"])
                bits = getattr(np.random, state["bit_generator"])()
                bits.state = state
                return np.random.Generator(bits)
            case "random":
                (generator := random.Random()).setstate(self.rebuild(node["state"]))
                return generator
            case "torch random":
                return torch.Generator(node["device"]).set_state(self._tensors[node["at"]])
            case "text":
                return _named(node["class"])(node["text"])
            case "span":
                return _named(node["class"])(*map(self.rebuild, node["items"]))
            case "bytes":
                return bytes.fromhex(node["hex"])
            case "named":
                return _named(node["name"])
            case "method":
                return getattr(self.rebuild(node["of"]), node["name"])
            case "model":
                return _named(node["class"]).model_construct(**self._attributes(node))
        kind = _named(node["class"])
        if issubclass(kind, tuple | frozenset):
            return getattr(kind, "_make", kind)([self.rebuild(item) for item in node["items"]])
        return deque(maxlen=node["limit"]) if kind is deque else kind()

    def _fill(self, it: Any, node: Node) -> None:
        match node["kind"]:
            case "object":
                attributes = {name: value for name, value in vars(it).items() if is_kernel(value)}
                attributes |= self._attributes(node)
                vars(it).clear()
                vars(it).update(attributes)
            case "own state":
                it.load_state_dict(self.rebuild(node["state"]))
            case "closure":
                for cell, item in zip(it.__closure__, node["items"], strict=True):
                    cell.cell_contents = self.rebuild(item)
            case "tensor":
                it.grad = self.rebuild(node["grad"])
            case "dict":
                if isinstance(it, defaultdict):
                    it.default_factory = self.rebuild(node["factory"])
                for key, value in node["items"]:
                    key = self.rebuild(key)  # first, as it was described first
                    it[key] = self.rebuild(value)
            case "collection" if not isinstance(it, tuple | frozenset):
                (it.update if isinstance(it, set) else it.extend)(map(self.rebuild, node["items"]))

    def _attributes(self, node: Node) -> dict[str, Any]:
        return {name: self.rebuild(value) for name, value in node["attributes"].items()}

    @torch.no_grad()
    def _tensor(self, node: Node, original: Tensor | None) -> Tensor:
        """In its old memory layout, on which both the rounding and the fused optimisers depend."""
        values = self._tensors[node["at"]].to(node["device"])
        if (
            1 + sum((size - 1) * step for size, step in zip(values.shape, node["stride"], strict=True))
            == values.numel()
        ):
            values = values.new_empty_strided(values.shape, node["stride"]).copy_(values)
        if original is None:
            original = nn.Parameter(values, False) if _named(node["class"]) is nn.Parameter else values
        elif (original.shape, original.stride(), original.dtype) == (values.shape, values.stride(), values.dtype):
            original.copy_(values)
        else:
            original.data = values
        return original.requires_grad_(node["learns"]) if original.is_leaf else original


def _named(name: list[str]) -> Any:
    if (found := find_named(name)) is None:
        raise RunError(f"the checkpoint needs {name[1]} of {name[0]}; import that where the plug-in's file begins")
    return found
