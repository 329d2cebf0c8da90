"""The aggregator's running sum of a round's updates. An update counts whole or not at all."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from splitrange.encryption.cipher import Cipher
from splitrange.encryption.encoding import Encoding
from splitrange.errors import OutOfTurnError, ProtocolError


def require_enough(contributors: int, minimum: int) -> None:
    if contributors < minimum:
        raise OutOfTurnError(f"a sum of {contributors} updates stays closed: clients.minimum is {minimum}")


class EncryptedSum:
    def __init__(self, cipher: Cipher[Any]) -> None:
        self._cipher = cipher
        self._totals: list[Any] = []
        self.key_fingerprint = cipher.fingerprint

    def add(self, blocks: Sequence[bytes]) -> None:
        terms = [self._cipher.load(block) for block in blocks]
        if not self._totals:
            self._totals = terms
            return
        for total, term in zip(self._totals, terms, strict=True):
            self._cipher.add(total, term)

    def blocks(self) -> Iterator[bytes]:
        return map(self._cipher.dump, self._totals)


class ClearSum:
    """Adds the same integers as an encrypted sum, so switching encryption off changes the cost and no score."""

    key_fingerprint = b""

    def __init__(self, encoding: Encoding, contributors: int) -> None:
        self._encoding = encoding
        self._contributors = contributors
        self.total = np.zeros(encoding.values, np.int64)

    def add(self, blocks: Sequence[bytes]) -> None:
        data = b"".join(blocks)
        if len(data) != 4 * self._encoding.values:
            raise ProtocolError(f"an update has {len(data)} bytes, not {4 * self._encoding.values}")
        self.total += self._encoding.encode(np.frombuffer(data, np.float32), self._contributors)
