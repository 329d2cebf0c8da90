"""Where a model can be cut, and what each cut sends and costs."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from splitrange.models.spec import ModelSpec
from splitrange.models.tracing import Trace, UncuttableError


class Cut(NamedTuple):
    """After the module `name`, with `layers` layers or blocks, and that share of the multiplications, on the client.

    Of the cuts with the same layers, a count means the one that sends least: `is_counted`.
    """

    name: str
    layers: int
    is_counted: bool
    shape: tuple[int, ...]
    work: float
    has_linear: bool

    @property
    def written(self) -> str:
        """In the settings, where a bare number is a count."""
        return f"model.{self.name}" if self.name[0].isdigit() else self.name


class _Exit(NamedTuple):
    name: str
    shape: tuple[int, ...]
    operations: int
    has_linear: bool
    #: It ends the module round it too, under whose name it is listed.
    is_alias: bool = False


def list_cuts(model: nn.Module, spec: ModelSpec) -> tuple[list[Cut], dict[str, Cut]]:
    """In order, and by every name that means one."""
    names = [name for name, _ in model.named_children()] if spec.is_built_in else list(_cuttable(model, ""))
    exits, total = _exits(model, spec, names)
    cuts: list[Cut] = []
    by_name: dict[str, Cut] = {}
    inside = (it for it in exits if 0 < it.operations < total)
    for layers, (_, alike) in enumerate(groupby(inside, lambda it: it.operations), 1):
        group, aliases = list(alike), []
        counted = min((it for it in reversed(group) if not it.is_alias), key=lambda it: math.prod(it.shape))
        for it in group:
            aliases.append(it.name)
            if not it.is_alias:
                cuts.append(Cut(it.name, layers, it is counted, it.shape, it.operations / total, it.has_linear))
                by_name |= dict.fromkeys(aliases, cuts[-1])
                aliases = []
    return cuts, by_name


def why_not(model: nn.Module, name: str) -> str:
    if name not in dict(model.named_modules()):
        return "the model has no such module"
    try:
        Trace(model, name.rpartition(".")[0]).cut(name)
    except UncuttableError as error:
        return str(error)
    return "it gives no single tensor with layers on both sides"


def _cuttable(model: nn.Module, holder: str) -> Iterator[str]:
    try:
        trace = Trace(model, holder)
    except UncuttableError:
        return
    children, found = trace.children(holder), []
    for name in children:
        with suppress(UncuttableError):
            trace.cut(name)
            found.append(name)
    yield from found
    for name in children if found or not holder else ():  # else one skip connection spans them all
        # Not into one that is itself a layer, such as timm's batch norm with an activation inside.
        if any(list(child.parameters()) for child in model.get_submodule(name).children()):
            yield from _cuttable(model, name)


def _exits(model: nn.Module, spec: ModelSpec, names: list[str]) -> tuple[list[_Exit], int]:
    """From one pass, in the order in which the modules end."""
    counter, exits = FlopCounterMode(display=False), dict[str, _Exit]()
    last_output, has_linear = None, False

    def on_linear(layer: nn.Module, inputs: object, output: Tensor) -> None:
        nonlocal has_linear
        has_linear = output.dim() == 2

    def on_exit(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        nonlocal last_output
        if isinstance(output, Tensor) and output.is_floating_point() and output.shape[:1] == (2,):
            if output is last_output and (inner := next(reversed(exits))).startswith(f"{name}."):
                exits[inner] = exits[inner]._replace(is_alias=True)
            exits.pop(name, None)  # a module that is called twice is cut after its last call
            exits[name] = _Exit(name, tuple(output.shape[1:]), counter.get_total_flops(), has_linear)
            last_output = output

    with ExitStack() as stack:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                stack.enter_context(layer.register_forward_hook(on_linear))
        for name in names:
            stack.enter_context(model.get_submodule(name).register_forward_hook(partial(on_exit, name)))
        # With gradients and the plain kernel, attention does its multiplications where the counter sees them.
        with counter, sdpa_kernel(SDPBackend.MATH):
            model.eval()(torch.zeros(2, spec.channels, spec.size, spec.size, requires_grad=True))
    model.train()
    return list(exits.values()), counter.get_total_flops()
