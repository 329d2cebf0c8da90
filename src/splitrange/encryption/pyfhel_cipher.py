"""BFV and CKKS through Pyfhel."""

import ctypes
from abc import abstractmethod
from typing import Any

import numpy as np
from Pyfhel import PyCtxt, Pyfhel

from splitrange.encryption.cipher import (
    CKKS_CIPHERTEXT_BYTES,
    CKKS_PRIME_BITS,
    CKKS_SCALE,
    SLOTS,
    Cipher,
    Integers,
    require_128_bit_security,
    rounded,
    seal_header,
)

# Sums need no key switching, so one prime does.
_PRIME = 2**60 - 2**14 + 1
# Up to the first coefficient: SEAL's header, the parameters' hash and the sizes.
_HEADER_BYTES = 113


def _keep_seals_memory_pool() -> None:
    """Two of Pyfhel's libraries each release SEAL's one pool at exit, and the second would write to freed memory.

    A context holds many references to the pool, so one that is never collected keeps it from being freed at all.
    """
    holder = Pyfhel()
    holder.contextGen("bfv", n=1024, t=12289, sec=0, qi=[_PRIME])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))


_keep_seals_memory_pool()


class _PyfhelCipher(Cipher[PyCtxt]):
    @abstractmethod
    def _parameters(self) -> dict[str, Any]: ...

    def _open(self, public_key: bytes | None) -> bytes:
        self._library = Pyfhel()
        verdict = self._library.contextGen(**self._parameters())
        if not verdict.startswith("success"):
            raise ValueError(f"Pyfhel refused the parameters: {verdict}")
        if public_key is None:
            self._library.keyGen()
            public_key = self._library.to_bytes_public_key("none")
        else:
            self._library.from_bytes_public_key(public_key)
        return public_key

    def add(self, total: PyCtxt, term: PyCtxt) -> None:
        self._library.add(total, term)

    def dump(self, ciphertext: PyCtxt) -> bytes:
        return bytes(ciphertext.to_bytes("none"))

    def _with_secret_key(self) -> Pyfhel:
        if self._library.is_secret_key_empty():  # Pyfhel itself would crash the process
            raise ValueError("this cipher has no secret key")
        return self._library

    def _header(self, length: int) -> bytes:
        return seal_header(self._specimen, length) + self._specimen[16:_HEADER_BYTES]

    def _load(self, data: bytes) -> PyCtxt:
        return PyCtxt(pyfhel=self._library, bytestring=data)


class PyfhelBfv(_PyfhelCipher):
    def _parameters(self) -> dict[str, Any]:
        # Pyfhel takes explicit primes only with its own security check off, so the check is made here.
        require_128_bit_security([_PRIME.bit_length()], SLOTS)
        return {"scheme": "bfv", "n": SLOTS, "t": self.modulus, "sec": 0, "qi": [_PRIME]}

    def encrypt(self, slots: Integers) -> bytes:
        return self.dump(self._library.encryptInt(slots))

    def decrypt(self, ciphertext: PyCtxt) -> Integers:
        return np.asarray(self._with_secret_key().decryptInt(ciphertext), np.int64)


class PyfhelCkks(_PyfhelCipher):
    largest_bytes = CKKS_CIPHERTEXT_BYTES

    def _parameters(self) -> dict[str, Any]:
        require_128_bit_security(CKKS_PRIME_BITS, 2 * SLOTS)
        return {"scheme": "ckks", "n": 2 * SLOTS, "scale": CKKS_SCALE, "qi_sizes": CKKS_PRIME_BITS}

    def encrypt(self, slots: Integers) -> bytes:
        return self.dump(self._library.encryptFrac(slots.astype(np.float64)))

    def decrypt(self, ciphertext: PyCtxt) -> Integers:
        return rounded(self._with_secret_key().decryptFrac(ciphertext))
