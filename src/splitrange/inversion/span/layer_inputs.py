"""From a layer's weight gradient to the layer's inputs.

The gradient is Δᵀ × patches, with a row of each for every output position of every image. If there are no more of
those than output channels, the gradient's rows span the patches.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import fold, normalize, unfold

from splitrange.evidence import Evidence
from splitrange.inversion.span.completion import row_span
from splitrange.inversion.span.prefix import Layer

# A column with hidden entries is completed only from this many times the rank of visible ones.
_SPARE = 1.15
# Overlaps place the patches only if the span leaves out a good part of their space.
_WIDEST_SPAN = 0.75
_MOST_ITERATIONS, _TOLERANCE = 600, 1e-4


class LayerInputs(NamedTuple):
    """`maps` is (images, channels, height, width), each up to a positive factor, for the layer's `channels` only."""

    layer: Layer
    channels: Tensor
    maps: Tensor
    #: The share of their patches' energy that lies outside the span: 0 if they are exact.
    residual: float


def usable_channels(layer: Layer, evidence: Evidence, images: int) -> Tensor | None:
    """The input channels of which enough is visible, if those are enough to solve for."""
    reading, rank = evidence.gradients.get(f"{layer.name}.weight"), _rank(layer, evidence, images)
    if reading is None or not 0 < rank <= len(reading.value):
        return None
    # Under a stride, only the top and the left are padded, and a shifted map has its patches in the span too.
    # Only a batch norm over one image tells them apart.
    is_strided = isinstance(layer.module, nn.Conv2d) and layer.module.stride != (1, 1)
    if is_strided and not (layer.is_centred and images == 1):
        return None
    visible = reading.known.sum(0).view(layer.shape[0], -1)
    # Hidden rows cost nothing but themselves.
    rows = int(reading.known.flatten(1).any(1).sum())
    channels = (visible.amin(1) >= max(rank, min(rows, _SPARE * rank))).nonzero()[:, 0]
    is_enough = rank <= _WIDEST_SPAN * len(channels) * visible.shape[1] and reading.value[:, channels].any()
    return channels if is_enough else None


def solve_inputs(layer: Layer, channels: Tensor, evidence: Evidence, images: int) -> LayerInputs:
    reading = evidence.gradients[f"{layer.name}.weight"]
    gradient, known = (it[:, channels].flatten(1) for it in (reading.value, reading.known))
    rows = known.any(1)
    span = row_span(gradient[rows], known[rows], _rank(layer, evidence, images))
    if isinstance(layer.module, nn.Linear):
        return LayerInputs(layer, channels, (_unmixing(span.T) @ span.T)[..., None, None], 0)
    shape = (images, len(channels), *layer.shape[1:])
    return LayerInputs(layer, channels, *_from_overlaps(layer.module, span, shape))


def _rank(layer: Layer, evidence: Evidence, images: int) -> int:
    return layer.positions * images - layer.is_centred * evidence.contributors


def _from_overlaps(layer: nn.Conv2d, span: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, float]:
    """The maps whose every patch, less their mean patch, lies in the span, and their residual."""
    assert not isinstance(layer.padding, str)
    geometry = layer.kernel_size, 1, layer.padding, layer.stride

    def centred_patches(maps: Tensor) -> Tensor:
        patches = unfold(maps, *geometry)
        return patches - patches.mean(2, keepdim=True)

    def outside_span(maps: Tensor) -> Tensor:
        patches = centred_patches(maps)
        return patches - span @ (span.T @ patches)

    # Under a stride, some pixels meet only taps that never touch the padding. Their level is left open.
    grids = _grids(layer.stride, shape[2:], span.device)
    open_grids = grids[~centred_patches(grids[:, None].float()).flatten(1).any(1)]
    is_fixed = ~open_grids.any(0)
    # Zero is a solution too, so each map is tied to an anchor. The first answers make far better anchors.
    maps = torch.randn(shape, device=span.device)
    maps[0] = 1
    for _ in range(1 if len(maps) == 1 else 2):
        anchors = _orthonormal(maps * is_fixed)

        def normal_equations(flat: Tensor, anchors: Tensor = anchors) -> Tensor:
            return fold(outside_span(flat.view(shape)), shape[2:], *geometry).flatten(1) + flat @ anchors.T @ anchors

        maps = _conjugate_gradients(normal_equations, anchors).view(shape)
    # Any mixture of the images' inputs is a solution.
    maps = _orthonormal(maps).reshape(shape)
    maps = torch.tensordot(_unmixing(maps[..., is_fixed].flatten(1)), maps, 1)
    for grid in open_grids:  # a ReLU has switched some of them off
        maps[..., grid] -= maps[..., grid].amin(-1, keepdim=True)
    return maps, float(outside_span(maps).square().sum() / centred_patches(maps).square().sum())


def _grids(stride: tuple[int, ...], size: tuple[int, ...], device: torch.device) -> Tensor:
    """Masks, (grids, height, width), of the pixels that lie whole strides apart."""
    rows, columns = (torch.arange(length, device=device) % step for length, step in zip(size, stride, strict=True))
    return rows[:, None] * stride[1] + columns == torch.arange(stride[0] * stride[1], device=device).view(-1, 1, 1)


def _orthonormal(maps: Tensor) -> Tensor:
    rows: Tensor = torch.linalg.qr(maps.flatten(1).T).Q.T
    return rows


def _conjugate_gradients(apply: Callable[[Tensor], Tensor], targets: Tensor) -> Tensor:
    """Solves a positive definite system for each row of `targets`, which have unit length."""
    solution, residual, direction = torch.zeros_like(targets), targets, targets
    energy = residual.square().sum(1, keepdim=True)
    for _ in range(_MOST_ITERATIONS):
        applied = apply(direction)
        step = energy / (direction * applied).sum(1, keepdim=True).clamp(min=1e-30)
        solution, residual = solution + step * direction, residual - step * applied
        before, energy = energy, residual.square().sum(1, keepdim=True)
        if energy.max() < _TOLERANCE**2:
            break
        direction = residual + energy / before.clamp(min=1e-30) * direction
    return solution


def _unmixing(mixtures: Tensor) -> Tensor:
    """The matrix that turns `mixtures`, (images, values), into the rectified rows of which they are combinations.

    A value that only one image switched on lies on an edge of the cone of all values. The edges are found by
    successive projections (Araújo et al., 2001).
    """
    sizes = mixtures.norm(dim=0)
    values = mixtures[:, sizes > 0.5 * sizes.mean()]  # a small value's direction is mostly noise
    # Scaled to end in one plane, they fill a simplex.
    levels = normalize(values, dim=0).mean(1) @ values
    left, edges = (values / levels).where(levels > 0, 0), []
    for _ in mixtures:
        edges.append(int(left.norm(dim=0).argmax()))
        edge = normalize(left[:, edges[-1]], dim=0)
        left = left - edge[:, None] * (edge @ left)
    inverse: Tensor = torch.linalg.pinv(values[:, edges])
    return inverse
