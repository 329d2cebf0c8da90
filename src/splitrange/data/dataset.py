"""Labelled images held in memory."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from splitrange.settings.section import Section

Indices = NDArray[np.int64]
Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Images:
    """`pixels` is (count, height, width, channels); `labels` is (count,) and indexes the class names."""

    pixels: Pixels
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: Indices) -> "Images":
        return Images(self.pixels[indices], self.labels[indices])


@dataclass(frozen=True)
class Dataset:
    train: Images
    test: Images
    classes: tuple[str, ...]

    def sha256(self) -> str:
        digest = hashlib.sha256(repr((self.classes, self.train.pixels.shape, self.test.pixels.shape)).encode())
        for images in (self.train, self.test):
            digest.update(np.ascontiguousarray(images.pixels).data)
            digest.update(np.ascontiguousarray(images.labels).data)
        return digest.hexdigest()


class PixelStatistics(Section):
    """Each channel's mean and deviation, on a scale of 0 to 1."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def of(cls, images: Images) -> "PixelStatistics":
        # From histograms, a slice at a time: a float copy of the images would be eight times their size.
        counts = np.zeros((images.pixels.shape[-1], 256))
        for start in range(0, len(images), 256):
            for channel, values in enumerate(np.moveaxis(images.pixels[start : start + 256], -1, 0)):
                counts[channel] += np.bincount(values.ravel(), minlength=256)
        shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
        mean = (shares * levels).sum(1)
        deviation = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
        # A constant channel has no deviation to divide by.
        return cls(mean=tuple(mean.round(6)), deviation=tuple(np.where(deviation > 1e-6, deviation, 1).round(6)))
