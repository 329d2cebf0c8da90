"""Layers for a replica, through which several updates' batches pass side by side.

Row `i * updates + u` of an input is image i of update u. So a view as (batch, updates * channels, ...) sets the
updates apart as groups of channels, without a copy.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.nn.grad import conv2d_input, conv2d_weight

_aten = torch.ops.aten


class WeightGradient(torch.autograd.Function):
    """A convolution's weight gradient for each update. Torch's own second derivative of it is several times slower."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, output_gradient: Tensor, layer: nn.Conv2d, updates: int) -> Tensor:
        ctx.geometry = layer.stride, layer.padding, layer.dilation, layer.groups * updates
        ctx.save_for_backward(inputs, output_gradient)
        shape = (updates * layer.out_channels, *layer.weight.shape[1:])
        gradient: Tensor = conv2d_weight(inputs, shape, output_gradient, *ctx.geometry)
        return gradient

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor, Tensor, None, None]:
        inputs, output_gradient = ctx.saved_tensors
        on_inputs = conv2d_input(inputs.shape, pull, output_gradient, *ctx.geometry)
        return on_inputs, conv2d(inputs, pull, None, *ctx.geometry), None, None


class SoftGateRelu(nn.Module):
    """A ReLU, exact in value and gradient, whose gradient is differentiated as if its gate opened smoothly.

    Most of what moves a deep network's gradient is gates that flip. The true second derivative, 0, is blind to that.
    """

    def __init__(self, ceiling: float | None) -> None:
        super().__init__()
        self._ceiling = ceiling
        #: The width of the gate, as a share of the inputs' mean magnitude. 0 is the true derivative.
        self.softness = 0.0

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _Relu.apply(input, self.softness) if self.softness else input.relu()
        return output if self._ceiling is None else output.clamp(max=self._ceiling)


def with_soft_gates(half: nn.Module) -> list[SoftGateRelu]:
    """Replaces each ReLU module, and gives the new ones."""
    gates = []
    for name, layer in list(half.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.ReLU | nn.ReLU6):
            gates.append(SoftGateRelu(6 if isinstance(layer, nn.ReLU6) else None))
            half.set_submodule(name, gates[-1])
    return gates


class _Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, softness: float) -> Tensor:
        ctx.save_for_backward(input)
        ctx.softness = softness
        return input.relu()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Gate.apply(gradient, *ctx.saved_tensors, ctx.softness), None


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, input: Tensor, softness: float) -> Tensor:
        ctx.save_for_backward(gradient, input)
        ctx.softness = softness
        gated: Tensor = _aten.threshold_backward(gradient, input, 0)
        return gated

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor, Tensor, None]:
        gradient, input = ctx.saved_tensors
        width = ctx.softness * input.abs().mean(list(range(1, input.dim())), keepdim=True).clamp(min=1e-12)
        on_input = _aten.sigmoid_backward((pull * gradient).div_(width), (input / width).sigmoid_())
        return _aten.threshold_backward(pull, input, 0), on_input, None


class BatchStandardiser(nn.Module):
    """Batch norm before its scale and shift, over each update's batch alone. It keeps the statistics that it used."""

    mean: Tensor
    variance: Tensor

    def __init__(self, eps: float) -> None:
        super().__init__()
        self._eps = eps
        self.updates = 1

    def forward(self, input: Tensor) -> Tensor:
        apart = input.reshape(-1, self.updates, input.shape[1], input[0, 0].numel())
        mean = apart.mean((0, 3), keepdim=True)
        centred = apart - mean
        variance = (centred * centred).mean((0, 3), keepdim=True)
        count = apart.shape[0] * apart.shape[3]
        # Running variances are unbiased.
        self.mean, self.variance = mean[0, ..., 0], variance[0, ..., 0] * (count / (count - 1))
        return (centred * (variance + self._eps).rsqrt()).view_as(input)


class ScaleAndShift(nn.Module):
    def __init__(self, layer: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, input: Tensor) -> Tensor:
        return torch.addcmul(self.bias.view(-1, 1, 1), input, self.weight.view(-1, 1, 1))
