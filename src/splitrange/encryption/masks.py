"""Which values of an update are encrypted. Buffers always are: they hold the batch's own statistics."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from splitrange.checkpoint import StateDict
from splitrange.encryption.encoding import Encoding, Mask, Update
from splitrange.errors import ProtocolError
from splitrange.models.spec import ModelSpec

# What the past keeps of its weight when a round's average is added.
_MEMORY = 0.8


def largest(sizes: NDArray[np.float32], count: int) -> Mask:
    """Exactly `count` places. Among equals the first ones win, on any machine."""
    if not count:
        return np.zeros(len(sizes), np.bool_)
    threshold = np.partition(sizes, -count)[-count]
    mask: Mask = sizes > threshold
    mask[np.flatnonzero(sizes == threshold)[: count - mask.sum()]] = True
    return mask


def count_encrypted(encoding: Encoding, fraction: float) -> int:
    """Of the `own` mask, and the least for the `shared` one."""
    return encoding.values - encoding.weights + round(fraction * encoding.weights)


def own_mask(update: Update, encoding: Encoding, fraction: float) -> Mask:
    return largest(np.where(encoding.buffers(), np.inf, np.abs(update)), count_encrypted(encoding, fraction))


def fingerprint(mask: Mask) -> bytes:
    return hashlib.sha256(np.packbits(mask).data).digest()


def unpack_mask(packed: NDArray[np.uint8], encoding: Encoding, fraction: float) -> Mask:
    mask = np.unpackbits(packed, count=encoding.values).view(np.bool_)
    if np.count_nonzero(mask) < count_encrypted(encoding, fraction) or (encoding.buffers() & ~mask).any():
        raise ProtocolError(f"the mask hides less than the buffers and encryption.fraction = {fraction:g} of the rest")
    return mask


class SharedMask:
    """Follows the averages, which every party gets anyway, so it says nothing about any one client."""

    def __init__(self, encoding: Encoding, spec: ModelSpec, fraction: float) -> None:
        self._encoding = encoding
        self._spec = spec
        self._fraction = fraction
        self._energy = np.zeros(encoding.values, np.float32)
        self.mask = np.ones(encoding.values, np.bool_)  # until there is an average to go by

    def follow(self, average: Update) -> None:
        self._energy = _MEMORY * self._energy + np.square(average)
        self.mask = own_mask(self._energy, self._encoding, self._fraction)
        if not self._spec.is_split:
            self.mask |= self._encoding.vectors_of(self._spec.classes)  # the classifier's bias counts the labels

    def state_dict(self) -> StateDict:
        return {"energy": self._energy, "mask": self.mask}

    def load_state_dict(self, state: StateDict) -> None:
        self._energy, self.mask = state["energy"], state["mask"]
