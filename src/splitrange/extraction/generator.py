"""EMGAN's class-conditional generator."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, conv_transpose2d, interpolate

from splitrange.models.spec import ModelSpec

_LARGEST_FIRST_MAP = 8
# A larger image is made at this size and enlarged, so that memory and time do not grow with it.
_LARGEST_DRAWN = 64


class UpsampleConv(nn.Conv2d):
    """Nearest-neighbour doubling, then a 3×3 convolution, at a quarter of the multiplications.

    To double is to put zeros between the pixels and add up each 2×2 square. Convolutions commute, so the squares can
    come last, and a transposed convolution of stride 2 skips the zeros. Parameters and gradients are the same.
    """

    def __init__(self, before: int, after: int) -> None:
        super().__init__(before, after, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        # The bias goes with the squares: on a map of odd size, oneDNN's transposed convolution is slow to add one.
        spread = conv_transpose2d(input, self.weight.flip(2, 3).transpose(0, 1), stride=2)
        return conv2d(spread, spread.new_ones(self.out_channels, 1, 2, 2), self.bias, groups=self.out_channels)


class Generator(nn.Module):
    """Maps noise (count, inputs) and labels (count,) to standardised images, which `enlarge` brings to size."""

    def __init__(self, spec: ModelSpec, width: int, inputs: int) -> None:
        super().__init__()
        # Two doublings as in the paper; images over 32 pixels get more, so the linear layer does not grow.
        drawn = min(spec.size, _LARGEST_DRAWN)
        doublings = max(2, math.ceil(math.log2(drawn / _LARGEST_FIRST_MAP)))
        side = math.ceil(drawn / 2**doublings)
        widths = [width, *(max(1, width >> stage) for stage in range(doublings))]
        self.inputs = inputs
        self._size = spec.size
        self._first_map = (side, side, width)
        self.embedding = nn.Embedding(spec.classes, inputs)
        self.project = nn.Linear(2 * inputs, math.prod(self._first_map))
        layers: list[nn.Module] = [_batch_norm(width)]
        for before, after in pairwise(widths):
            layers += [UpsampleConv(before, after), _batch_norm(after), nn.LeakyReLU(0.2, inplace=True)]
        layers += [nn.Conv2d(widths[-1], spec.channels, 3, padding=1), nn.Tanh()]
        self.body = nn.Sequential(*layers, _batch_norm(spec.channels, affine=False))

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        projected = self.project(torch.cat([noise, self.embedding(labels)], 1))
        # Read as (height, width, channels), the projection is channels-last without a copy.
        images: Tensor = self.body(projected.view(-1, *self._first_map).permute(0, 3, 1, 2))
        return images[..., : self._size, : self._size]

    def enlarge(self, images: Tensor) -> Tensor:
        return images if images.shape[-1] == self._size else interpolate(images, self._size, mode="bilinear")


def _batch_norm(channels: int, affine: bool = True) -> nn.BatchNorm2d:
    # A generator only ever runs on whole batches, so running statistics would never be read.
    return nn.BatchNorm2d(channels, affine=affine, track_running_stats=False)
