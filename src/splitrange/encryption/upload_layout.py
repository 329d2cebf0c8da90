"""An update's blocks in order: its mask if that is the client's own, the ciphertexts, and the clear values."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from splitrange.encryption.blocks import BlockCount, clear_blocks, count_blocks
from splitrange.encryption.encoding import Encoding, Mask, Update
from splitrange.encryption.masks import unpack_mask
from splitrange.errors import ProtocolError


class UploadLayout(NamedTuple):
    """`encrypted` of the `values` are encrypted."""

    values: int
    encrypted: int
    has_mask: bool = False
    paired_blocks: int = 0

    @property
    def blocks(self) -> int:
        return sum(self._counts)

    @property
    def _counts(self) -> tuple[int, int, int]:
        mask_bytes = -(-self.values // 8) * self.has_mask
        ciphertexts = BlockCount(self.encrypted, self.paired_blocks).blocks
        return count_blocks(mask_bytes), ciphertexts, count_blocks(self.values - self.encrypted)

    def mask_in(self, blocks: Sequence[bytes], encoding: Encoding, fraction: float) -> Mask:
        mask = unpack_mask(np.frombuffer(b"".join(blocks[: self._counts[0]]), np.uint8), encoding, fraction)
        if np.count_nonzero(mask) != self.encrypted:
            raise ProtocolError(f"the mask must hide {self.encrypted} values")
        return mask

    def ciphertexts_in(self, blocks: Sequence[bytes]) -> Sequence[bytes]:
        return blocks[self._counts[0] :][: self._counts[1]]

    def clear_values_in(self, blocks: Sequence[bytes], mask: Mask) -> Update:
        """The whole update, with zeros where it is encrypted."""
        data, expected = bytearray().join(blocks[sum(self._counts[:2]) :]), 4 * (self.values - self.encrypted)
        if len(data) != expected:
            raise ProtocolError(f"an update has {len(data)} bytes in the clear, not {expected}")
        if not self.encrypted:
            return np.frombuffer(data, np.float32)
        update = np.zeros(self.values, np.float32)
        update[~mask] = np.frombuffer(data, np.float32)
        return update


def upload_blocks(own_mask: Mask | None, ciphertexts: Iterable[bytes], clear: Update) -> Iterator[bytes]:
    mask_blocks = () if own_mask is None else clear_blocks(np.packbits(own_mask))
    return chain(mask_blocks, ciphertexts, clear_blocks(clear))


def with_noise(clear: Update, multiple: float, random: np.random.Generator) -> Update:
    """Gaussian noise, at a multiple of the values' root mean square."""
    if not (multiple and len(clear)):
        return clear
    deviation = multiple * float(np.sqrt(np.square(clear, dtype=np.float64).mean()))
    return clear + deviation * random.standard_normal(len(clear), np.float32)
