"""The aggregator's running sum of a round's updates. An update counts whole or not at all."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from splitrange.encryption.cipher import Cipher, Integers
from splitrange.encryption.encoding import Encoding
from splitrange.encryption.slot_layout import SlotLayout
from splitrange.encryption.upload_layout import UploadLayout
from splitrange.errors import OutOfTurnError, ProtocolError


def require_enough(contributors: int, minimum: int) -> None:
    if contributors < minimum:
        raise OutOfTurnError(f"a sum of {contributors} updates stays closed: clients.minimum is {minimum}")


class EncryptedSum:
    def __init__(self, cipher: Cipher[Any]) -> None:
        self._cipher = cipher
        self._totals: list[Any] = []

    def add(self, blocks: Sequence[bytes]) -> None:
        terms = [self._cipher.load(block) for block in blocks]
        if not self._totals:
            self._totals = terms
            return
        try:
            for total, term in zip(self._totals, terms, strict=True):
                self._cipher.add(total, term)
        except RuntimeError as error:  # as when it cancels the sum so far, which then fails its checksum
            raise ProtocolError(f"a ciphertext cannot be added: {error}") from error

    def blocks(self) -> Iterator[bytes]:
        return map(self._cipher.dump, self._totals)


class RunningSum:
    """Both parts add the same integers, so which values are encrypted changes the cost and no score."""

    def __init__(
        self, encoding: Encoding, slot_layout: SlotLayout, cipher: Cipher[Any] | None, contributors: int
    ) -> None:
        self._encoding = encoding
        self._slot_layout = slot_layout
        self._contributors = contributors
        self._clear = np.zeros(encoding.values, np.int64)
        self.layout = UploadLayout(
            encoding.values, slot_layout.load.values, paired_blocks=slot_layout.load.paired_blocks
        )
        self.encrypted = EncryptedSum(cipher) if cipher and self.layout.encrypted else None

    def add(self, blocks: Sequence[bytes]) -> None:
        clear = None
        if self.layout.encrypted < self.layout.values:
            values = self.layout.clear_values_in(blocks, self._slot_layout.mask)
            clear = self._encoding.encode(values, self._contributors)
        if self.encrypted:
            self.encrypted.add(self.layout.ciphertexts_in(blocks))
        if clear is not None:
            self._clear += clear

    def total(self, decrypted: Integers | None) -> Integers:
        if decrypted is not None:
            self._slot_layout.from_slots(decrypted, self._clear)
        return self._clear
