"""The attacker's copy of the client half, which gives several updates' gradients in one pass."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from splitrange.inversion.layers import BatchStandardiser, ScaleAndShift, WeightGradient, with_soft_gates


class Candidate(NamedTuple):
    """`gradient` is (updates, weights), in the parameters' order. `statistics` is (updates, channels) by buffer."""

    gradient: Tensor
    statistics: dict[str, Tensor]


class _Pass(NamedTuple):
    # An edge and not the tensor, which a residual block goes on to change in place.
    input: Tensor
    output: GradientEdge


class Replica:
    """Computes what a probed client does."""

    def __init__(self, half: nn.Module, frozen_batch_norm: bool, contributors: int = 1) -> None:
        """A batch is that of several `contributors`, whose images take turns in it."""
        self._contributors = contributors
        self._half = copy.deepcopy(half).eval().requires_grad_(False)
        self._standardisers: dict[str, BatchStandardiser] = {}
        self._gates = with_soft_gates(self._half)
        for name, layer in list(self._half.named_modules(remove_duplicate=False)):
            if isinstance(layer, nn.BatchNorm2d):
                scale_and_shift = ScaleAndShift(layer)
                layer.weight = layer.bias = None  # type: ignore[assignment]
                if not frozen_batch_norm:
                    self._standardisers[name] = BatchStandardiser(layer.eps)
                self._half.set_submodule(name, nn.Sequential(self._standardisers.get(name, layer), scale_and_shift))
        self._layers = [layer for layer in self._half.modules() if list(layer.parameters(recurse=False))]
        self._passes: dict[nn.Module, _Pass] = {}
        for layer in self._layers:
            layer.register_forward_hook(self._record)

    def soften_gates(self, softness: float) -> None:
        for gate in self._gates:
            gate.softness = softness

    def run(self, images: Tensor, loss: Callable[[Tensor], Tensor]) -> Candidate:
        """`images` is (batch, updates, channels, size, size). `loss` adds up the updates' losses from the outputs."""
        batch, updates = images.shape[:2]
        for standardiser in self._standardisers.values():
            standardiser.updates = self._contributors * updates
        total = loss(self._half(images.flatten(0, 1)).unflatten(0, (batch, updates)))
        passes = [self._passes.pop(layer) for layer in self._layers]
        pulls = torch.autograd.grad(total, [it.output for it in passes], create_graph=True)
        gradients = [
            gradient.reshape(updates, -1)
            for layer, its_pass, pull in zip(self._layers, passes, pulls, strict=True)
            for gradient in _gradients_of(layer, its_pass.input, pull, updates)
        ]
        statistics: dict[str, Tensor] = {}
        for name, standardiser in self._standardisers.items():
            for kind, each in (("running_mean", standardiser.mean), ("running_var", standardiser.variance)):
                statistics[f"{name}.{kind}"] = each.view(self._contributors, updates, -1).mean(0)
        return Candidate(torch.cat(gradients, 1), statistics)

    def _record(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        self._passes[layer] = _Pass(inputs[0], get_gradient_edge(output))


def _gradients_of(layer: nn.Module, inputs: Tensor, pull: Tensor, updates: int) -> Iterator[Tensor]:
    """The weight's and then the bias's, from the layer's inputs and the gradient at its outputs."""
    inputs, pull = inputs.unflatten(0, (-1, updates)), pull.unflatten(0, (-1, updates))
    over = (0, *range(3, pull.dim()))
    if isinstance(layer, nn.Conv2d):
        yield WeightGradient.apply(inputs.flatten(1, 2), pull.flatten(1, 2), layer, updates)
    elif isinstance(layer, nn.Linear):
        yield pull.permute(1, 2, 0) @ inputs.transpose(0, 1)
    else:
        yield (inputs * pull).sum(over)
    if layer.bias is not None:
        yield pull.sum(over)


@torch.no_grad()
def obstacle_to_replica(half: nn.Module, images: Tensor) -> str:
    """The first thing that `Replica` does not compute, if any."""
    outputs, watched = defaultdict[nn.Module, list[int]](list), copy.deepcopy(half).eval()
    layers = {name: it for name, it in watched.named_modules() if list(it.parameters(recurse=False))}
    for layer in layers.values():
        layer.register_forward_hook(lambda it, _, output: outputs[it].append(getattr(output, "ndim", 0)))
    watched(images)
    for name, layer in layers.items():
        if outputs[layer] != {nn.Conv2d: [4], nn.BatchNorm2d: [4], nn.Linear: [2]}.get(type(layer)):
            return f"{name or 'the model'} is no plain Conv2d, BatchNorm2d or Linear that is called once"
        if not {own_name for own_name, _ in layer.named_parameters()} <= {"weight", "bias"}:
            return f"{name} computes its weight from others"
        if getattr(layer, "padding_mode", "zeros") != "zeros" or isinstance(getattr(layer, "padding", 0), str):
            return f"{name} is not padded by a number of zeros"
        if not all(it.requires_grad for it in layer.parameters()):
            return f"{name} is frozen"
    return ""
