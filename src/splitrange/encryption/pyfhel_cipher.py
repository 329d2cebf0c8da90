"""BFV through Pyfhel."""

import numpy as np
from Pyfhel import PyCtxt, Pyfhel

from splitrange.encryption.cipher import PLAIN_MODULUS, SLOTS, Cipher, Integers, require_128_bit_security, seal_header

# Sums need no key switching, so one prime does.
_PRIME = 2**60 - 2**14 + 1
# Up to the first coefficient: SEAL's header, the parameters' hash and the sizes.
_HEADER_BYTES = 113


class PyfhelCipher(Cipher[PyCtxt]):
    def __init__(self, public_key: bytes | None = None) -> None:
        # Pyfhel takes explicit primes only with its own security check off, so the check is made here.
        require_128_bit_security([_PRIME.bit_length()])
        self._library = Pyfhel()
        verdict = self._library.contextGen("bfv", n=SLOTS, t=PLAIN_MODULUS, sec=0, qi=[_PRIME])
        if not verdict.startswith("success"):
            raise ValueError(f"Pyfhel refused the BFV parameters: {verdict}")
        if public_key is None:
            self._library.keyGen()
            public_key = self._library.to_bytes_public_key("none")
        else:
            self._library.from_bytes_public_key(public_key)
        self.public_key = public_key

    def encrypt(self, slots: Integers) -> bytes:
        return self.dump(self._library.encryptInt(slots))

    def add(self, total: PyCtxt, term: PyCtxt) -> None:
        self._library.add(total, term)

    def dump(self, ciphertext: PyCtxt) -> bytes:
        return bytes(ciphertext.to_bytes("none"))

    def decrypt(self, ciphertext: PyCtxt) -> Integers:
        if self._library.is_secret_key_empty():  # Pyfhel itself would crash the process
            raise ValueError("this cipher has no secret key")
        return np.asarray(self._library.decryptInt(ciphertext), np.int64)

    def _header(self, length: int) -> bytes:
        return seal_header(self._specimen, length) + self._specimen[16:_HEADER_BYTES]

    def _load(self, data: bytes) -> PyCtxt:
        return PyCtxt(pyfhel=self._library, bytestring=data)
