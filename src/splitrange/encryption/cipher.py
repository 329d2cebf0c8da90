"""The little that splitrange asks of a homomorphic-encryption library, and the parameters it asks for."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from splitrange.catalogue import BACKENDS
from splitrange.errors import ProtocolError
from splitrange.settings.schema import EncryptionSettings

Integers = NDArray[np.int64]

SLOTS = 4096
# The largest 41-bit prime that allows batching at this degree. A slot holds half of it on either side of zero.
PLAIN_MODULUS = 2_199_023_190_017
# Two polynomials of 64-bit words, and room for headers.
BFV_CIPHERTEXT_BYTES = 2 * SLOTS * 8 + 1024
# NVIDIA FLARE's parameters: twice the degree for as many slots, and two primes in a ciphertext.
CKKS_PRIME_BITS, CKKS_SCALE = [60, 40, 40], 2**40
CKKS_CIPHERTEXT_BYTES = 4 * BFV_CIPHERTEXT_BYTES
# For 128-bit security, by degree, from the Homomorphic Encryption Standard's table.
_MAX_MODULUS_BITS = {4096: 109, 8192: 218}


class Cipher[Ciphertext](ABC):
    """Of integers. Given no public key it makes a key pair; given one it can encrypt and add, but not decrypt."""

    largest_bytes: ClassVar[int] = BFV_CIPHERTEXT_BYTES

    def __init__(self, public_key: bytes | None = None, modulus: int = PLAIN_MODULUS) -> None:
        #: Where a slot wraps, under BFV.
        self.modulus = modulus
        self.public_key = self._open(public_key)

    @property
    def fingerprint(self) -> bytes:
        return hashlib.sha256(self.public_key).digest()

    def load(self, data: bytes) -> Ciphertext:
        """Looks at the length and header first: a bad header can crash the library's process."""
        if not SLOTS * 8 < len(data) <= self.largest_bytes or not data.startswith(self._header(len(data))):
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
    def _open(self, public_key: bytes | None) -> bytes:
        """Gives the public key."""

    @abstractmethod
    def _header(self, length: int) -> bytes:
        """How every ciphertext of this length begins."""

    @abstractmethod
    def _load(self, data: bytes) -> Ciphertext: ...


def open_cipher(
    encryption: EncryptionSettings, public_key: bytes | None = None, modulus: int = PLAIN_MODULUS
) -> Cipher[Any]:
    kind: type[Cipher[Any]] = resolve_name(BACKENDS[encryption.backend].ciphers[encryption.scheme])
    return kind(public_key, modulus)


def require_128_bit_security(prime_bits: Sequence[int], degree: int) -> None:
    if sum(prime_bits) > _MAX_MODULUS_BITS[degree]:
        raise ValueError(f"a modulus of {sum(prime_bits)} bits is below 128-bit security at degree {degree}")


def rounded(decrypted: ArrayLike) -> Integers:
    """CKKS is off by far less than a half here. Rounding makes its sums exact, and drops the noise that betrays a key.

    A wrong key gives values past any integer type. They are left to fail the checksum.
    """
    integers: Integers = np.rint(np.clip(decrypted, -PLAIN_MODULUS, PLAIN_MODULUS)).astype(np.int64)
    return integers


def seal_header(specimen: bytes, length: int) -> bytes:
    """Microsoft SEAL's header, which both libraries write: eight bytes as in any `specimen`, then the length."""
    return specimen[:8] + length.to_bytes(8, "little")
