"""Bringing images to the run's size."""

from dataclasses import replace

import torch
from torch.nn.functional import interpolate

from splitrange.data.dataset import Images
from splitrange.data.scratch import scratch_pixels


def resize(images: Images, size: int) -> Images:
    """Stretches to a square, bilinearly and with antialiasing."""
    if images.shape[1:3] == (size, size):
        return images
    store, done = scratch_pixels((len(images), size, size, images.shape[-1])), 0
    for part in images.slices(max(1, 2**20 // max(size, *images.shape[1:3]) ** 2)):
        resized = interpolate(torch.from_numpy(part.pixels).permute(0, 3, 1, 2), size, mode="bilinear", antialias=True)
        store[done : done + len(part)] = resized.permute(0, 2, 3, 1).numpy()
        done += len(part)
    return replace(images, store=store, rows=None)
