"""Cutting an update into blocks for the wire: ciphertexts with a checksum slot, or clear floats."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from splitrange.encryption.cipher import SLOTS, Cipher, Integers
from splitrange.encryption.packing import join, part
from splitrange.errors import ChecksumError

BLOCK_VALUES = SLOTS - 1

# Small enough that 2,000 checksums add up without wrapping. Overflows move values by no multiple of this prime,
# so the checksum sees what the noise budget does not.
_CHECKSUM_PRIME = 2**29 - 3
# With no pattern, so that several overflows do not cancel.
_WEIGHTS = np.frombuffer(hashlib.shake_128(b"splitrange").digest(2 * BLOCK_VALUES * 8), "<i8") % _CHECKSUM_PRIME
_PRODUCTS_IN_63_BITS = 32


class BlockCount(NamedTuple):
    """How many values are encrypted. The first `paired_blocks` ciphertexts hold two in a slot."""

    values: int
    paired_blocks: int = 0

    @property
    def blocks(self) -> int:
        return count_blocks(self.values) - self.paired_blocks

    def place_of(self, index: int) -> slice:
        start, stop = (BLOCK_VALUES * (it + min(it, self.paired_blocks)) for it in (index, index + 1))
        return slice(start, stop)


def count_blocks(values: int) -> int:
    return -(-values // BLOCK_VALUES)


def clear_blocks(values: NDArray[Any]) -> Iterator[bytes]:
    for start in range(0, len(values), BLOCK_VALUES):
        yield values[start : start + BLOCK_VALUES].tobytes()


def encrypt_blocks(cipher: Cipher[Any], encoded: NDArray[Any], paired_blocks: int = 0) -> Iterator[bytes]:
    load = BlockCount(len(encoded), paired_blocks)
    for index in range(load.blocks):
        values = encoded[load.place_of(index)].astype(np.int64)
        slots = np.zeros(SLOTS, np.int64)
        slots[: min(len(values), BLOCK_VALUES)] = join(values, cipher.modulus) if index < paired_blocks else values
        slots[-1] = _checksum(values, index, contributors=1)
        yield cipher.encrypt(slots)


def decrypt_blocks(
    cipher: Cipher[Any], blocks: Sequence[bytes], values: int, contributors: int, paired_blocks: int = 0
) -> Integers:
    """The exact sum of `contributors` updates, or an error."""
    load, total = BlockCount(values, paired_blocks), np.empty(count_blocks(values) * BLOCK_VALUES, np.int64)
    for index, block in enumerate(blocks):
        slots = cipher.decrypt(cipher.load(block))
        sums = part(slots[:-1], cipher.modulus) if index < paired_blocks else slots[:-1]
        if slots[-1] % _CHECKSUM_PRIME != _checksum(sums, index, contributors):
            raise ChecksumError(
                f"block {index} of the sum fails its checksum: it has a wrong key, damage, an overflow, "
                f"or not the {contributors} contributors claimed"
            )
        total[load.place_of(index)] = sums
    return total[:values]


def _checksum(values: Integers, index: int, contributors: int) -> int:
    """Linear in the values. Each contributor adds the block's number too, which pins their count and its place."""
    products = (values - values // _CHECKSUM_PRIME * _CHECKSUM_PRIME) * _WEIGHTS[: len(values)]  # `%` is slower
    sums = np.add.reduceat(products, np.arange(0, len(values), _PRODUCTS_IN_63_BITS)) % _CHECKSUM_PRIME
    return (int(sums.sum()) + contributors * (index + 1)) % _CHECKSUM_PRIME
