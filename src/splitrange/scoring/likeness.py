"""How like the originals an attacker's reconstructions are. Images are (..., size, size, channels), of 0 to 255."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.metrics import structural_similarity

from splitrange.data.dataset import Pixels
from splitrange.settings.audit_settings import PSNR_MARGIN, SSIM_MARGIN

Figures = NDArray[np.float64]

# An exact copy would have no finite PSNR. One level wrong in one pixel of the largest image is about this.
MOST_PSNR = 100


class Likeness(NamedTuple):
    """A figure for each image, on a scale of 0 to 1."""

    mse: Figures
    psnr: Figures
    ssim: Figures

    def beats(self, floor: Likeness) -> NDArray[np.bool_]:
        return (self.psnr - floor.psnr >= PSNR_MARGIN) | (self.ssim - floor.ssim >= SSIM_MARGIN)


def likeness(originals: Pixels, reconstructions: Pixels) -> Likeness:
    pairs = [(original / 255, copy / 255) for original, copy in zip(originals, reconstructions, strict=True)]
    mse = np.array([np.square(original - copy).mean() for original, copy in pairs])
    ssim = np.array([structural_similarity(*pair, data_range=1, channel_axis=-1) for pair in pairs])
    return Likeness(mse, -10 * np.log10(mse.clip(min=10 ** (-MOST_PSNR / 10))), ssim)


def resemblance(originals: Pixels, reconstructions: Pixels, guesses: Pixels) -> Figures:
    """Each pair's correlation in what the guess does not explain. Brightness and contrast do not count."""

    def unit(images: Figures) -> Figures:
        return np.asarray(images / (np.linalg.norm(images, axis=1, keepdims=True) + 1e-6))

    flat = (it.reshape(len(it), -1).astype(float) for it in (guesses, originals, reconstructions))
    guess, *pair = (unit(it - it.mean(1, keepdims=True)) for it in flat)
    return np.asarray(np.vecdot(*(unit(it - np.vecdot(it, guess)[:, None] * guess) for it in pair)))


def matched(originals: Pixels, reconstructions: Pixels) -> Pixels:
    """An update does not hold its batch's order, so this is the order with the highest mean PSNR."""
    errors = cdist(*(images.reshape(len(images), -1) for images in (originals, reconstructions)), "sqeuclidean")
    ordered: Pixels = reconstructions[linear_sum_assignment(np.log(errors + 0.1))[1]]
    return ordered
