"""The order in which an update's encrypted values fill the slots: the paired tensors first."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrange.encryption.blocks import BLOCK_VALUES, BlockCount
from splitrange.encryption.cipher import Integers
from splitrange.encryption.encoding import Encoding, Mask


class SlotLayout:
    def __init__(self, encoding: Encoding, mask: Mask, paired: Collection[int] = ()) -> None:
        self.mask = mask
        first = set(paired)
        self._order = sorted(enumerate(encoding.places), key=lambda it: it[0] not in first)
        self._counts = [int(np.count_nonzero(mask[place])) for _, place in self._order]
        self.load = BlockCount(sum(self._counts), sum(self._counts[: len(first)]) // (2 * BLOCK_VALUES))

    def to_slots(self, encoded: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([encoded[place][self._within(place)] for _, place in self._order])

    def from_slots(self, slots: Integers, encoded: Integers) -> None:
        for (_, place), values in zip(self._order, np.split(slots, np.cumsum(self._counts)[:-1]), strict=True):
            encoded[place][self._within(place)] = values

    def _within(self, place: slice) -> Mask | slice:
        return slice(None) if self.mask[place].all() else self.mask[place]  # a slice is many times faster
