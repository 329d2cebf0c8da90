"""A rough picture from a layer's input, by linear regression. From a blank start, the fit ends in a wrong picture."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pixel_shuffle, pixel_unshuffle, unfold

from splitrange.inversion.span.spectrum import centred, standardised

# With up to so many channels, a position's neighbours are read too.
_FEW_CHANNELS = 64
_RIDGE = 0.01


class Sketcher:
    """Each position of the maps draws the 2×2 cells of the picture that lie under it."""

    @torch.no_grad()
    def __init__(self, maps_of: Callable[[Tensor], Tensor], batches: Iterable[Tensor]) -> None:
        gram = products = torch.zeros(())
        for images in batches:
            maps, self._size = maps_of(images), images.shape[2:]
            cells = interpolate(centred(images), [2 * it for it in maps.shape[2:]], mode="area")
            features = _features(maps).flatten(0, 1)
            gram = gram + features.T @ features
            products = products + features.T @ pixel_unshuffle(cells, 2).flatten(2).mT.flatten(0, 1)
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-12)
        self._weights: Tensor = torch.linalg.solve(gram, products)

    def __call__(self, maps: Tensor) -> Tensor:
        cells = pixel_shuffle((_features(maps) @ self._weights).mT.unflatten(2, maps.shape[2:]), 2)
        pictures: Tensor = interpolate(cells, self._size, mode="bilinear")
        return pictures


def _features(maps: Tensor) -> Tensor:
    reach = int(maps.shape[1] <= _FEW_CHANNELS)
    return unfold(standardised(maps), 2 * reach + 1, padding=reach).mT
