"""Bringing images to the run's size."""

import numpy as np
import torch
from torch.nn.functional import interpolate

from splitrange.data.dataset import Images


def resize(images: Images, size: int) -> Images:
    """Stretches to a square, bilinearly and with antialiasing."""
    if images.pixels.shape[1:3] == (size, size):
        return images
    pixels = torch.from_numpy(images.pixels).permute(0, 3, 1, 2)
    resized = interpolate(pixels, (size, size), mode="bilinear", antialias=True)
    return Images(np.ascontiguousarray(resized.permute(0, 2, 3, 1).numpy()), images.labels)
