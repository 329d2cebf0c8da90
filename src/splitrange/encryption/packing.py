"""Two values in one BFV slot, where their sums are expected to be small. They are the same integers as alone."""

import math
from functools import cache

import numpy as np

from splitrange.checkpoint import StateDict
from splitrange.encryption.cipher import SLOTS, Integers
from splitrange.encryption.encoding import Encoding, Mask

# Of a fresh ciphertext's noise, against a modulus of 2⁶⁰. A sum's grows with the root of its terms.
_NOISE_DEVIATION, _DEVIATIONS_ALLOWED = 239, 7
# A tensor is paired if its sum may grow by this factor, from a peak that fades by the other each round.
_HEADROOM, _MEMORY = 1.5, 0.7
# Clients keep a paired update until its sum has been opened. Past this for a whole roster, nothing is paired.
_MOST_KEPT_BYTES = 2**30


@cache
def widest_modulus(contributors: int) -> int:
    """The largest prime that allows batching and leaves room for the noise of their sum."""
    limit = 2**59 // (_NOISE_DEVIATION * _DEVIATIONS_ALLOWED * (math.isqrt(10_000 * contributors) + 1)) * 100
    candidates = range(limit - (limit - 1) % (2 * SLOTS), 0, -2 * SLOTS)
    return next(it for it in candidates if all(pow(base, it - 1, it) == 1 for base in (2, 3, 5, 7)))


def lane_limit(modulus: int) -> int:
    """The largest sum that half a slot holds, on either side of zero."""
    return (math.isqrt(modulus) - 1) // 2


def join(values: Integers, modulus: int) -> Integers:
    """One client's values may be of any size: only the sums must fit. If they do not, the checksum fails."""
    low, high = values.reshape(2, -1)
    return _divided(low + high * (2 * lane_limit(modulus) + 1), modulus)[1]


def part(slots: Integers, modulus: int) -> Integers:
    high, low = _divided(slots, 2 * lane_limit(modulus) + 1)
    return np.concatenate([low, high])


def _divided(values: Integers, divisor: int) -> tuple[Integers, Integers]:
    """The nearest quotient, and a remainder of either sign."""
    quotient = (values + divisor // 2) // divisor
    return quotient, values - quotient * divisor


class PairForecast:
    """Follows the averages, which every party gets anyway, so its choice says nothing about any one client."""

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._peaks: list[float] = []

    def follow(self, total: Integers, contributors: int) -> None:
        tensors = (total[place] for place in self._encoding.places)
        peaks = [max(int(it.max(initial=0)), -int(it.min(initial=0))) / contributors for it in tensors]
        self._peaks = [max(now, _MEMORY * past) for now, past in zip(peaks, self._peaks or peaks, strict=True)]

    def choose(self, contributors: int, mask: Mask) -> list[int]:
        """The tensors to pair. Small ones would add to the risk, and save next to nothing."""
        if not self._peaks or 4 * self._encoding.values * contributors > _MOST_KEPT_BYTES:
            return []
        limit = lane_limit(widest_modulus(contributors)) / (contributors * _HEADROOM)
        places = self._encoding.places
        fitting = [number for number, peak in enumerate(self._peaks) if peak <= limit]
        return [number for number in fitting if np.count_nonzero(mask[places[number]]) >= 2 * SLOTS]

    def state_dict(self) -> StateDict:
        return {"peaks": self._peaks}

    def load_state_dict(self, state: StateDict) -> None:
        self._peaks = state["peaks"]
