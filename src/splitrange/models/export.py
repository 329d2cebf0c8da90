"""A module that a Python program holds, written out as a function that builds it, so that every party can."""

import math
from collections.abc import Callable
from pkgutil import resolve_name
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from splitrange.errors import InputError

CONSTANTS = "constants.safetensors"
_MEND = (
    "put it in a file, such as net.py (in a notebook, with %%writefile net.py), import it from there, "
    "and make the model again"
)
_HEAD = f'''"""Written by splitrange_orchestrator.run. It builds the model with random weights."""

from pathlib import Path
from pkgutil import resolve_name

import torch
from safetensors.torch import load_file

from splitrange.models.export import restore
from splitrange.models.own import draw_again


def build():
    constants = load_file(Path(__file__).with_name("{CONSTANTS}"))
'''


def name_of(it: Any) -> str:
    """Of a class or a function, as another process imports it."""
    module, own = it.__module__, it.__name__ if isinstance(it, BuiltinFunctionType) else it.__qualname__
    if module == "__main__":
        raise InputError(f"{own} exists only in this notebook or script, so the services cannot import it; {_MEND}")
    try:
        is_found = resolve_name(name := f"{module}:{own}") is it
    except ImportError, AttributeError, ValueError:
        is_found = False
    if not is_found:
        raise InputError(f"{own} is not at the top level of a module, or has been defined again since; {_MEND}")
    return name


def as_source(model: nn.Module) -> tuple[str, dict[str, Tensor]]:
    """The file's text, and the constants that it reads. Neither holds a weight."""
    writer = _Writer()
    root = writer.expression(model)
    lines = [*writer.lines, f"for layer in {root}.modules():", "    draw_again(layer)", f"return {root}"]
    return _HEAD + "".join(f"    {line}\n" for line in lines), writer.constants


def is_new(model: nn.Module) -> bool:
    """Whether every weight is as torch first draws it. In doubt it is not, as a new model's weights are dropped."""
    for layer in model.modules():
        own = dict(layer.named_parameters(recurse=False))
        if isinstance(layer, nn.Linear | nn.Conv2d) and "weight" in own:
            # One step takes some weight past the bound, to which the first draw comes very near.
            if not 0.5 < own["weight"].abs().max() * math.sqrt(own["weight"][0].numel()) <= 1:
                return False
        elif any(((it != 0) & (it != 1)).any() for it in (*own.values(), *layer.buffers(recurse=False))):
            return False
    return True


def restore(it: Any, state: Any) -> None:
    if hasattr(it, "__setstate__"):
        it.__setstate__(state)
    else:
        vars(it).update(state)


class _Writer:
    """Follows the protocol of `copy`, and writes down each step where that would take it."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Tensor] = {}
        self._variables: dict[int, tuple[str, object]] = {}

    def expression(self, it: Any) -> str:
        if id(it) in self._variables:
            return self._variables[id(it)][0]
        if it is None or type(it) in (bool, int, str, bytes) or isinstance(it, torch.dtype):
            return ascii(it)
        if type(it) is float:
            return repr(it) if math.isfinite(it) else f"float('{it}')"
        if type(it) in (tuple, list):
            items = "".join(f"{self.expression(item)}, " for item in it)
            return f"({items})" if type(it) is tuple else f"[{items}]"
        if type(it) is dict:
            return f"{{{', '.join(f'{self.expression(key)}: {self.expression(item)}' for key, item in it.items())}}}"
        if isinstance(it, type | FunctionType | BuiltinFunctionType):
            return f"resolve_name({name_of(it)!a})"
        return self._assign(it, self._tensor(it)) if isinstance(it, Tensor) else self._object(it)

    def _tensor(self, it: Tensor) -> str:
        blank = f"torch.zeros({tuple(it.shape)})"
        if isinstance(it, nn.Parameter):
            return f"torch.nn.Parameter({blank}, {it.requires_grad})"
        if it.requires_grad:  # made from weights, as under weight_norm
            return blank
        self.constants[key := str(len(self.constants))] = it.to("cpu", copy=True).contiguous()
        return f"constants[{key!r}]"

    def _object(self, it: Any) -> str:
        try:
            steps: list[Any] = [*it.__reduce_ex__(4), None, None, None]
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"the model holds a {type(it).__name__}, which cannot be copied ({error}); "
                "give model.name a function that makes the model, and model.weights a file"
            ) from error
        make, arguments, state, items, pairs = steps[:5]
        if isinstance(it, nn.modules.batchnorm._NormBase):  # its statistics are of the data
            state = state | {"_buffers": {key: _blanked(value) for key, value in it._buffers.items()}}
        variable = self._assign(it, self._call(make, arguments))
        if state is not None:
            self.lines.append(f"restore({variable}, {self.expression(state)})")
        self.lines += [f"{variable}.append({self.expression(item)})" for item in items or ()]
        self.lines += [f"{variable}[{self.expression(key)}] = {self.expression(item)}" for key, item in pairs or ()]
        return variable

    def _call(self, make: Callable[..., object], arguments: tuple[object, ...]) -> str:
        return f"{self.expression(make)}(*{self.expression(arguments)})"

    def _assign(self, it: object, value: str) -> str:
        self._variables[id(it)] = (variable := f"v{len(self._variables)}"), it  # kept, so that no id is used twice
        self.lines.append(f"{variable} = {value}")
        return variable


def _blanked(it: Tensor | None) -> Tensor | None:
    return None if it is None else torch.zeros_like(it)
