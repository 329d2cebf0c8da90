"""Turning a shard into an endless stream of augmented, standardised batches."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from splitrange.checkpoint import StateDict
from splitrange.compute import Compute
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.settings.data_settings import DataSettings
from splitrange.settings.section import Section


class Batch(NamedTuple):
    """Standardised `images` of (count, channels, size, size), and `labels` of (count,)."""

    images: Tensor
    labels: Tensor


class Augmentation(Section):
    crop: int = 0
    flip: bool = False
    rotate: float = 0
    jitter: float = 0

    @classmethod
    def of(cls, data: DataSettings) -> Self:
        return cls(crop=data.crop, flip=data.flip, rotate=data.rotate, jitter=data.jitter)

    def apply(self, images: Tensor, random: np.random.Generator) -> Tensor:
        """Shifts, mirrors and rotates each image differently in one pass; what comes into view is black."""
        if self.jitter:
            factors = random.uniform(1 - self.jitter, 1 + self.jitter, (2, len(images), 1, 1, 1))
            brightness, contrast = torch.from_numpy(factors).to(images)
            images = (brightness * images.mean((1, 2, 3), keepdim=True).lerp(images, contrast)).clamp(0, 255)
        if not (self.crop or self.flip or self.rotate):
            return images
        count, size = len(images), images.shape[-1]
        shift = random.integers(-self.crop, self.crop, (2, count), endpoint=True) * 2 / size
        mirror = random.choice([-1, 1] if self.flip else [1], count)
        angle = np.radians(random.uniform(-self.rotate, self.rotate, count))
        cos, sin = np.cos(angle), np.sin(angle)
        maps = np.array([[mirror * cos, -mirror * sin, shift[0]], [sin, cos, shift[1]]]).transpose(2, 0, 1)
        grid = affine_grid(torch.from_numpy(maps).to(images), list(images.shape), align_corners=False)
        return grid_sample(images, grid, mode="nearest", align_corners=False)


class Standardiser:
    """Converts between pixels of 0 to 255 and the model's inputs, both (count, channels, size, size)."""

    def __init__(self, statistics: PixelStatistics, device: torch.device) -> None:
        self._mean = 255 * torch.tensor(statistics.mean, device=device).view(-1, 1, 1)
        self._deviation = 255 * torch.tensor(statistics.deviation, device=device).view(-1, 1, 1)

    def to_inputs(self, pixels: Tensor) -> Tensor:
        return (pixels - self._mean) / self._deviation

    def to_pixels(self, inputs: Tensor) -> Tensor:
        return (inputs * self._deviation + self._mean).round().clamp(0, 255).to(torch.uint8)


class BatchStream:
    """Goes through a shard in a new order each time, carrying on across the end so that every batch is full.

    If `evened`, the images of a rare class come as many times more often as the class is rarer.
    """

    def __init__(
        self,
        shard: Images,
        statistics: PixelStatistics,
        augmentation: Augmentation,
        compute: Compute,
        seed: int,
        *,
        evened: bool = False,
    ) -> None:
        self._shard = shard
        _, classes, counts = np.unique(shard.labels, return_inverse=True, return_counts=True)
        self._pass = np.arange(len(shard)).repeat(counts.max() // counts[classes] if evened else 1)
        self._standardiser = Standardiser(statistics, compute.device)
        self._augmentation = augmentation
        self._compute = compute
        self._random = np.random.default_rng(seed)
        self._upcoming = np.empty(0, np.int64)

    def __len__(self) -> int:
        return len(self._shard)

    def draw(self, count: int) -> Batch:
        return self.at(self.draw_places(count))

    def draw_places(self, count: int) -> Tensor:
        while len(self._upcoming) < count:
            self._upcoming = np.concatenate([self._upcoming, self._random.permutation(self._pass)])
        chosen, self._upcoming = torch.from_numpy(self._upcoming[:count]), self._upcoming[count:]
        return chosen

    def at(self, places: Tensor, *, augmented: bool = True) -> Batch:
        chosen, device = self._shard.take(places.numpy()), self._compute.device
        pixels = torch.from_numpy(chosen.pixels).to(device).permute(0, 3, 1, 2).float()
        if augmented:
            # Sampling positions need float32: bfloat16 would move pixels.
            with torch.autocast(device.type, enabled=False):
                pixels = self._augmentation.apply(pixels, self._random)
        return Batch(
            self._compute.move(self._standardiser.to_inputs(pixels)), torch.from_numpy(chosen.labels).to(device)
        )

    def state_dict(self) -> StateDict:
        return {"random": self._random.bit_generator.state, "upcoming": self._upcoming}

    def load_state_dict(self, state: StateDict) -> None:
        self._random.bit_generator.state, self._upcoming = state["random"], state["upcoming"]
