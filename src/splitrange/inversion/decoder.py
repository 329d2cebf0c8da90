"""A network from the activation at any cut back to the image."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from splitrange.models.defence_layers import as_maps

# Convolutions stop at this side. The rest of the way to a large image is one rearrangement of channels.
_LARGEST_MAP, _SMALLEST_MAP = 28, 4


class Decoder(nn.Module):
    """Gives what to add to the average image, (count, channels, size, size)."""

    def __init__(self, activation: tuple[int, ...], image: tuple[int, ...], width: int) -> None:
        super().__init__()
        channels, self._size, _ = image
        self._is_flat = as_maps(torch.empty(1, *activation)).shape[-1] < _SMALLEST_MAP
        features, _, side = self._maps(torch.empty(1, *activation)).shape[1:]
        if self._is_flat:
            side = math.ceil(self._size / 2 ** math.ceil(math.log2(self._size / _SMALLEST_MAP)))
            entry = [nn.Flatten(), nn.Linear(features, 2 * width * side**2), nn.Unflatten(1, (2 * width, side, side))]
        else:
            entry = [nn.Conv2d(features, _width_at(side, width), 3 if side <= _LARGEST_MAP else 1, padding="same")]
        self.entry = nn.Sequential(nn.BatchNorm2d(features), *entry)
        # Convolutions alone would not know where they are, and scans are alike place by place.
        self.places = nn.Parameter(torch.zeros(before := _width_at(side, width), side, side))
        layers: list[nn.Module] = [_Residual(before)]
        while 2 * side <= _LARGEST_MAP and 2 * side < self._size:
            side, after = 2 * side, _width_at(2 * side, width)
            layers += [nn.Conv2d(before, 4 * after, 1), nn.PixelShuffle(2), _Residual(after)]
            before = after
        scale = math.ceil(self._size / side)
        last = nn.Conv2d(before, channels * scale**2, 3, padding=1)
        nn.init.zeros_(last.weight)
        self.body = nn.Sequential(*layers, last, nn.PixelShuffle(scale))

    def forward(self, activation: Tensor) -> Tensor:
        images: Tensor = self.body(self.entry(self._maps(activation)) + self.places).float()
        return images if images.shape[-1] == self._size else interpolate(images, self._size, mode="bilinear")

    def _maps(self, activation: Tensor) -> Tensor:
        return activation.flatten(1)[..., None, None] if self._is_flat else as_maps(activation)


def _width_at(side: int, width: int) -> int:
    return 2 * width if side <= 8 else width if side <= _LARGEST_MAP else max(width // 2, 4)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        stages = ((nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1)) for _ in range(2))
        self.body = nn.Sequential(*(layer for stage in stages for layer in stage))

    def forward(self, input: Tensor) -> Tensor:
        return input + self.body(input)  # type: ignore[no-any-return]
