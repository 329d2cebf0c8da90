"""From values of any depth to 8 bits, without losing their contrast."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrange.data.dataset import Pixels

_USUAL_DEPTHS = (8, 10, 12, 14, 16)
# Resizing floats can overshoot their range a little.
_UNIT_SLACK = 2


class Levels(NamedTuple):
    black: float
    white: float

    def to_bytes(self, values: NDArray[Any]) -> Pixels:
        scaled = (values.astype(np.float32) - np.float32(self.black)) * np.float32(255 / (self.white - self.black))
        return np.asarray(np.rint(scaled).clip(0, 255), np.uint8)


def scale_of(lowest: float, highest: float, bits: int | None = None) -> Levels:
    """The smallest usual scale that holds the values. Those that fill under a quarter of it get their own range."""
    if bits:
        return Levels(0, 2**bits - 1)
    if lowest >= -1 and highest < _UNIT_SLACK:
        return Levels(-1 if lowest < -1 / 4 else 0, 1)
    white = next((2**depth - 1 for depth in _USUAL_DEPTHS if highest < 2**depth), 0)
    if lowest >= 0 and (white == 255 or 0 < white <= 4 * (highest - lowest)):
        return Levels(0, white)
    return Levels(lowest, max(highest, lowest + 1))


def scales_of(extremes: Sequence[Levels], bits: int | None) -> list[Levels]:
    """One scale for all, so that a dark image stays darker than a bright one.

    Only 12-bit images among 16-bit ones get their own, since they would come out black.
    """
    is_mixed = max(it.white for it in extremes) >= 2**14
    kinds = [is_mixed and it.white < 2**12 for it in extremes]
    scales = {}
    for kind in set(kinds):
        blacks, whites = zip(*(it for it, its in zip(extremes, kinds, strict=True) if its == kind), strict=True)
        scales[kind] = scale_of(min(blacks), max(whites), bits)
    return [scales[kind] for kind in kinds]
