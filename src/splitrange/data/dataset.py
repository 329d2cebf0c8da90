"""Labelled images, as rows of a store that may be far larger than memory."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from splitrange.settings.section import Section

Indices = NDArray[np.int64]
Pixels = NDArray[np.uint8]

MAX_CLASSES = 1000
# What is held out of a source that has no test images.
TEST_SHARE = 0.2
_SLICE_BYTES = 2**21
# ITU-R BT.601, as Pillow and torchvision turn colour to grey.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Images:
    """`store` is (rows, height, width, channels). `labels` indexes the class names, and `sites` the sites' names.

    With `rows`, these are only those of the store. With `channels`, they are converted as they are read.
    """

    store: Pixels
    labels: Indices
    rows: Indices | None = None
    sites: Indices | None = None
    channels: int | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.store.shape[1:3], self.channels or self.store.shape[-1]

    @property
    def pixels(self) -> Pixels:
        """All of them at once. Where there may be many, go through `slices`."""
        pixels = self.store if self.rows is None else self.store[self.rows]
        if self.channels in (None, pixels.shape[-1]):
            return pixels
        if self.channels == 1 and pixels.shape[-1] >= 3:
            return np.asarray(np.rint(pixels[..., :3] @ _LUMA), np.uint8)[..., None]
        return pixels[..., :3].copy() if pixels.shape[-1] >= 3 else pixels[..., :1].repeat(self.shape[-1], -1)

    def take(self, indices: Indices) -> Images:
        """Copies no pixel."""
        rows = indices if self.rows is None else self.rows[indices]
        sites = None if self.sites is None else self.sites[indices]
        return replace(self, labels=self.labels[indices], rows=rows, sites=sites)

    def slices(self, count: int | None = None) -> Iterator[Images]:
        count = count or max(1, _SLICE_BYTES // math.prod(self.shape[1:]))
        return (self.take(np.arange(start, min(start + count, len(self)))) for start in range(0, len(self), count))

    def total(self) -> NDArray[np.int64]:
        return sum((part.pixels.sum(0, np.int64) for part in self.slices()), np.zeros(self.shape[1:], np.int64))


@dataclass(frozen=True)
class Dataset:
    """`files` names the rows of the store. `notes` tell the user what was left out, or taken for what."""

    train: Images
    test: Images
    classes: tuple[str, ...]
    sites: tuple[str, ...] = ()
    files: Sequence[str] = ()
    notes: tuple[str, ...] = ()

    def sha256(self) -> str:
        digest = hashlib.sha256(repr((self.classes, self.train.shape, self.test.shape)).encode())
        for images in (self.train, self.test):
            for part in images.slices():
                digest.update(np.ascontiguousarray(part.pixels).data)
            digest.update(np.ascontiguousarray(images.labels).data)
        return digest.hexdigest()


class PixelStatistics(Section):
    """Each channel's mean and deviation, on a scale of 0 to 1."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def of(cls, images: Images) -> PixelStatistics:
        # From histograms: a float copy of the images would be eight times their size.
        counts = np.zeros((images.shape[-1], 256))
        for part in images.slices():
            for channel, values in enumerate(np.moveaxis(part.pixels, -1, 0)):
                counts[channel] += np.bincount(values.ravel(), minlength=256)
        shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
        mean = (shares * levels).sum(1)
        deviation = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
        # A constant channel has no deviation to divide by.
        return cls(mean=tuple(mean.round(6)), deviation=tuple(np.where(deviation > 1e-6, deviation, 1).round(6)))
