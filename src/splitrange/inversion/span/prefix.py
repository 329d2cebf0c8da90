"""The client half up to one layer, as a function from images to that layer's input."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from splitrange.compute.convolutions import avoid_narrow_strides
from splitrange.inversion.attack import AggregatorKnowledge
from splitrange.training.probe import set_probe_modes


class Layer(NamedTuple):
    """One whose gradient can give its input away. `shape` is of one image's input, with a linear layer's as C×1×1."""

    name: str
    module: nn.Conv2d | nn.Linear
    shape: torch.Size
    #: The outputs of one channel for one image.
    positions: int
    #: Batch norm follows on the batch's own statistics, which takes one dimension from the span.
    is_centred: bool


class _ReachedError(Exception):
    """Ends a forward pass early, with a layer's input."""


class Prefix:
    def __init__(self, knowledge: AggregatorKnowledge) -> None:
        self._half = copy.deepcopy(knowledge.half).requires_grad_(False)
        set_probe_modes(self._half, knowledge.frozen_batch_norm)
        self._format = torch.channels_last if knowledge.spec.channels_last else torch.contiguous_format
        self._half.to(memory_format=self._format)
        avoid_narrow_strides(self._half)
        norms = (name for name, it in self._half.named_modules() if isinstance(it, nn.BatchNorm2d))
        self.first_batch_norm = next(norms, "")

    def input_of(self, name: str, images: Tensor, softness: float = 0) -> Tensor:
        """(images, channels, height, width). `softness` widens the ReLUs' gates, in the derivative only."""

        def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            raise _ReachedError(inputs[0])

        try:
            with self._half.get_submodule(name).register_forward_pre_hook(stop), _SoftGates(softness):
                self._half(images.clone(memory_format=self._format))
        except _ReachedError as reached:
            return _as_maps(reached.args[0])
        raise AssertionError(f"{name} was not called")

    @torch.no_grad()
    def layers(self, image: Tensor) -> list[Layer]:
        """In the order of their calls. `image` is any, of the right shape."""
        calls: list[tuple[nn.Module, Tensor, Tensor, bool]] = []

        def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if inputs:
                calls.append((module, inputs[0], output, bool(inputs[0].min() >= 0)))

        names = {it: name for name, it in self._half.named_modules()}
        hooks = [it.register_forward_hook(record) for it in names if isinstance(it, _WATCHED)]
        self._half((image + torch.randn(2, *image.shape, device=image.device)).contiguous(memory_format=self._format))
        for hook in hooks:
            hook.remove()
        centred = {id(input) for it, input, _, _ in calls if isinstance(it, nn.BatchNorm2d) and it.training}
        return [
            Layer(names[it], it, _as_maps(input).shape[1:], output[0, 0].numel(), id(output) in centred)
            for it, input, output, is_rectified in calls
            if isinstance(it, nn.Conv2d | nn.Linear)
            and is_rectified
            and _can_be_solved(it, input)
            and sum(other is it for other, *_ in calls) == 1
        ]


_WATCHED = (nn.Conv2d, nn.Linear, nn.BatchNorm2d)


def _can_be_solved(layer: nn.Conv2d | nn.Linear, input: Tensor) -> bool:
    """A span does not say which patch lies where. Their overlaps do, and the padding fixes each channel's level."""
    if isinstance(layer, nn.Linear):
        return input.dim() == 2
    if isinstance(layer.padding, str) or (layer.groups, layer.dilation, layer.padding_mode) != (1, (1, 1), "zeros"):
        return False
    return min(layer.padding) > 0 and all(a > b for a, b in zip(layer.kernel_size, layer.stride, strict=True))


def _as_maps(input: Tensor) -> Tensor:
    return input[..., None, None] if input.dim() == 2 else input


class _SoftGates(TorchFunctionMode):
    """A deep network's true gradient holds only until the next gate flips. That of smooth gates points further."""

    def __init__(self, softness: float) -> None:
        super().__init__()
        self._softness = softness

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if self._softness and name in ("relu", "relu_") and args:
            return _SoftRelu.apply(args[0], self._softness, name == "relu_" or kwargs.get("inplace", False))
        return func(*args, **kwargs)


class _SoftRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, softness: float, in_place: bool) -> Tensor:
        width = softness * input.norm().clamp(min=1e-12) / input.numel() ** 0.5
        ctx.save_for_backward((input * width.reciprocal()).sigmoid_())
        if in_place:
            ctx.mark_dirty(input)
        return input.relu_() if in_place else input.relu()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None
