"""Stand-ins for torch's CPU convolutions, where those multiply more than they must or are faulty.

Weights stay as they are, and autograd does the backward pass. The limits are where these began to win on an AMD EPYC.
"""

from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

_FEWEST_CHANNELS, _FEWEST_WEIGHTS_BY_TAPS = 128, 9 * 256 * 256
_FEWEST_TILES, _LARGEST_SIDE = 48, 8
_TILE, _PATCH = 4, 6
_WIDEST_VECTOR = 16
# Infinity is the sixth.
_POINTS = (0, 1, -1, 1 / 2, -2)


class FastConv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        return convolve(input, self.weight, self.bias)


class SubsamplingConv2d(nn.Conv2d):
    """With AVX2, oneDNN writes out of bounds in the backward pass of a strided 1×1 layer that has few inputs."""

    def forward(self, input: Tensor) -> Tensor:
        return conv2d(input[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias, groups=self.groups)


def use_fast_convolutions(module: nn.Module) -> None:
    for layer in _plain_convolutions(module):
        form = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
        is_wide = min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
        if is_wide and form == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
            layer.__class__ = FastConv2d


def avoid_narrow_strides(module: nn.Module) -> None:
    for layer in _plain_convolutions(module):
        is_strided_pointwise = (layer.kernel_size, layer.padding) == ((1, 1), (0, 0)) and layer.stride != (1, 1)
        if is_strided_pointwise and layer.in_channels < _WIDEST_VECTOR * layer.groups:
            layer.__class__ = SubsamplingConv2d


def _plain_convolutions(module: nn.Module) -> list[nn.Conv2d]:
    """Each may become a subclass in place, as under `torch.nn.utils.parametrize`, and keep its weights and hooks."""
    return [layer for layer in module.modules() if type(layer) is nn.Conv2d]


def convolve(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if input.dim() == 4 and input.is_cpu:
        count, _, height, width = input.shape
        if max(height, width) <= 2 and weight.numel() >= _FEWEST_WEIGHTS_BY_TAPS:
            return by_taps(input, weight, bias)
        tiles = _tiles(height) * _tiles(width)
        # Winograd's transforms would swamp the eight bits of bfloat16.
        is_float32 = input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        fills_its_tiles = 4 * height * width >= 3 * tiles * _TILE**2
        if is_float32 and fills_its_tiles and max(height, width) <= _LARGEST_SIDE and count * tiles >= _FEWEST_TILES:
            return by_winograd(input, weight, bias)
    return conv2d(input, weight, bias, padding=1)


def by_taps(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A matrix product for each tap, over the pixels where it meets no padding: four in nine, on a 2×2 map."""
    count, _, height, width = input.shape
    pixels = input.permute(2, 3, 0, 1)
    total = input.new_zeros((height, width, count, len(weight)), dtype=weight.dtype)
    taps = weight.permute(0, 2, 3, 1).flatten(1, 2).unbind(1)
    for (down, right), tap in zip(product((-1, 0, 1), repeat=2), taps, strict=True):
        if abs(down) < height and abs(right) < width:
            term = linear(pixels[_within(down, height), _within(right, width)].contiguous(), tap)
            total[_within(-down, height), _within(-right, width)] += term
    return _with_bias(total.permute(2, 0, 1, 3), bias).to(term.dtype)


def by_winograd(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """F(4×4, 3×3) of Lavin and Gray (2016): 36 multiplications for a tile of 16 pixels, in the place of 144."""
    count, channels, height, width = input.shape
    of_pixels, of_taps, to_tile = (torch.tensor(it, dtype=input.dtype) for it in _transforms(height, width))
    patches = of_pixels @ input.permute(2, 3, 0, 1).reshape(height * width, -1)
    kernels = of_taps @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    products = _TimesTransposed.apply(*(it.view(_PATCH**2, -1, channels) for it in (patches, kernels)))
    tiles = (to_tile @ products.flatten(1)).view(_TILE, _TILE, _tiles(height), _tiles(width), count, -1)
    pixels = tiles.permute(4, 2, 0, 3, 1, 5).flatten(3, 4).flatten(1, 2)
    return _with_bias(pixels[:, :height, :width], bias)


class _TimesTransposed(torch.autograd.Function):
    """`left @ right.mT`. Autograd's own gradient of `right` is transposed in memory, and copying that is slow."""

    generate_vmap_rule = True

    @staticmethod
    def forward(left: Tensor, right: Tensor) -> Tensor:
        return left @ right.mT

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (left, right), (wants_left, wants_right), (gradient,) = ctx.saved_tensors, ctx.needs_input_grad, gradients
        return gradient @ right if wants_left else None, gradient.mT @ left if wants_right else None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Any:
        left, right = ctx.saved_tensors
        return tangents[0] @ right.mT + left @ tangents[1].mT


@cache
def _transforms(height: int, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook's. The first also pads the map and cuts it into patches."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    def along(side: int) -> np.ndarray:
        patches = np.stack([np.eye(_PATCH, side, tile * _TILE - 1) for tile in range(_tiles(side))])
        return np.asarray(np.linalg.inv(evaluation(_PATCH)).T @ patches)

    of_pixels = np.einsum("sph,tqw->pqsthw", along(height), along(width)).reshape(-1, height * width)
    return of_pixels, np.kron(evaluation(3), evaluation(3)), np.kron(evaluation(_TILE), evaluation(_TILE)).T


def _tiles(side: int) -> int:
    return -(-side // _TILE)


def _within(shift: int, side: int) -> slice:
    return slice(max(0, shift), side + min(0, shift))


def _with_bias(pixels: Tensor, bias: Tensor | None) -> Tensor:
    """From (count, height, width, channels) to a channels-last map."""
    return (pixels if bias is None else pixels + bias).contiguous().permute(0, 3, 1, 2)
