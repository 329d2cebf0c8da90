"""The little that splitrange asks of a homomorphic-encryption library, and the BFV parameters it asks for."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from splitrange.catalogue import BACKENDS
from splitrange.errors import ProtocolError

Integers = NDArray[np.int64]
Ciphertext = TypeVar("Ciphertext")

SLOTS = 4096
# The largest 41-bit prime that allows batching at this degree. A slot holds half of it on either side of zero.
PLAIN_MODULUS = 2_199_023_190_017
# Two polynomials of 64-bit words, and room for headers.
MAX_CIPHERTEXT_BYTES = 2 * SLOTS * 8 + 1024
# For 128-bit security at this degree, from the Homomorphic Encryption Standard's table.
_MAX_MODULUS_BITS = 109


class Cipher(ABC, Generic[Ciphertext]):
    """Batched BFV. Given no public key it makes a key pair; given one it can encrypt and add, but not decrypt."""

    public_key: bytes

    @abstractmethod
    def __init__(self, public_key: bytes | None = None) -> None: ...

    @property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.public_key).digest()

    def load(self, data: bytes) -> Ciphertext:
        """Looks at the length and header first: a bad header can crash the library's process."""
        if not SLOTS * 8 < len(data) <= MAX_CIPHERTEXT_BYTES or not data.startswith(self._header(len(data))):
            raise ProtocolError("a ciphertext has the wrong length or header")
        try:
            return self._load(data)
        except (RuntimeError, ValueError) as error:
            raise ProtocolError(f"a ciphertext is damaged: {error}") from error

    @abstractmethod
    def encrypt(self, slots: Integers) -> bytes: ...

    @abstractmethod
    def add(self, total: Ciphertext, term: Ciphertext) -> None:
        """Adds in place."""

    @abstractmethod
    def dump(self, ciphertext: Ciphertext) -> bytes: ...

    @abstractmethod
    def decrypt(self, ciphertext: Ciphertext) -> Integers: ...

    @cached_property
    def _specimen(self) -> bytes:
        return self.encrypt(np.zeros(SLOTS, np.int64))

    @abstractmethod
    def _header(self, length: int) -> bytes:
        """How every ciphertext of this length begins."""

    @abstractmethod
    def _load(self, data: bytes) -> Ciphertext: ...


def open_cipher(backend: str, public_key: bytes | None = None) -> Cipher[Any]:
    cipher: Cipher[Any] = resolve_name(BACKENDS[backend].cipher)(public_key)
    return cipher


def require_128_bit_security(prime_bits: Sequence[int]) -> None:
    if sum(prime_bits) > _MAX_MODULUS_BITS:
        raise ValueError(f"a modulus of {sum(prime_bits)} bits is below 128-bit security at degree {SLOTS}")


def seal_header(specimen: bytes, length: int) -> bytes:
    """Microsoft SEAL's header, which both libraries write: eight bytes as in any `specimen`, then the length."""
    return specimen[:8] + length.to_bytes(8, "little")
