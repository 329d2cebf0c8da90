"""Cutting an update into blocks for the wire: ciphertexts with a checksum slot, or clear floats."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrange.encryption.cipher import SLOTS, Cipher, Integers
from splitrange.errors import ChecksumError

BLOCK_VALUES = SLOTS - 1

# Small enough that 2,000 checksums add up without wrapping. An overflow moves a value by the plain modulus,
# which is no multiple of this prime, so the checksum sees what the noise budget does not.
_CHECKSUM_PRIME = 2**29 - 3
_WEIGHTS = np.arange(1, SLOTS)


def count_blocks(values: int) -> int:
    return -(-values // BLOCK_VALUES)


def clear_blocks(values: NDArray[Any]) -> Iterator[bytes]:
    for start in range(0, len(values), BLOCK_VALUES):
        yield values[start : start + BLOCK_VALUES].tobytes()


def encrypt_blocks(cipher: Cipher[Any], encoded: Integers) -> Iterator[bytes]:
    for index in range(count_blocks(len(encoded))):
        values = encoded[index * BLOCK_VALUES : (index + 1) * BLOCK_VALUES]
        slots = np.zeros(SLOTS, np.int64)
        slots[: len(values)] = values
        slots[-1] = _checksum(slots[:-1], index, contributors=1)
        yield cipher.encrypt(slots)


def decrypt_blocks(cipher: Cipher[Any], blocks: Sequence[bytes], values: int, contributors: int) -> Integers:
    """The exact sum of `contributors` updates, or an error."""
    total = np.empty((len(blocks), BLOCK_VALUES), np.int64)
    for index, block in enumerate(blocks):
        slots = cipher.decrypt(cipher.load(block))
        if slots[-1] % _CHECKSUM_PRIME != _checksum(slots[:-1], index, contributors):
            raise ChecksumError(
                f"block {index} of the sum fails its checksum: it has a wrong key, damage, an overflow, "
                f"or not the {contributors} contributors claimed"
            )
        total[index] = slots[:-1]
    return total.reshape(-1)[:values]


def _checksum(values: Integers, index: int, contributors: int) -> int:
    """Linear in the values. Each contributor adds the block's number too, which pins their count and its place."""
    return (int(values % _CHECKSUM_PRIME @ _WEIGHTS) + contributors * (index + 1)) % _CHECKSUM_PRIME
