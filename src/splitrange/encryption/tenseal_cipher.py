"""BFV through TenSEAL, which has wheels and so needs no compiler."""

import numpy as np
import tenseal
import tenseal.sealapi  # binds the type that `ciphertext()` returns

from splitrange.encryption.cipher import PLAIN_MODULUS, SLOTS, Cipher, Integers, require_128_bit_security, seal_header

# TenSEAL insists on a second prime, for key switching. Ciphertexts use only the first.
_PRIME_BITS = [60, 49]
# TenSEAL wraps SEAL's bytes in a protobuf message: 5 bytes that never change, then a length of 3.
_FIXED_BYTES, _WRAPPER_BYTES = 5, 8


class TensealCipher(Cipher[tenseal.BFVVector]):
    def __init__(self, public_key: bytes | None = None) -> None:
        require_128_bit_security(_PRIME_BITS)
        if public_key is None:
            self._context = tenseal.context(tenseal.SCHEME_TYPE.BFV, SLOTS, PLAIN_MODULUS, _PRIME_BITS, n_threads=1)
            public_key = self._context.serialize(save_secret_key=False, save_galois_keys=False, save_relin_keys=False)
        else:
            self._context = tenseal.context_from(public_key, n_threads=1)
        self.public_key = public_key

    def encrypt(self, slots: Integers) -> bytes:
        return self.dump(tenseal.bfv_vector(self._context, slots))

    def add(self, total: tenseal.BFVVector, term: tenseal.BFVVector) -> None:
        total.add_(term)

    def dump(self, ciphertext: tenseal.BFVVector) -> bytes:
        return bytes(ciphertext.serialize())

    def decrypt(self, ciphertext: tenseal.BFVVector) -> Integers:
        return np.array(ciphertext.decrypt(), np.int64)

    def _header(self, length: int) -> bytes:
        inner = length - _WRAPPER_BYTES
        varint = bytes([inner & 0x7F | 0x80, inner >> 7 & 0x7F | 0x80, inner >> 14])
        return self._specimen[:_FIXED_BYTES] + varint + seal_header(self._specimen[_WRAPPER_BYTES:], inner)

    def _load(self, data: bytes) -> tenseal.BFVVector:
        vector = tenseal.bfv_vector_from(self._context, data)
        # The rest of SEAL's header is compressed, so it is checked after loading. It would fail halfway through a sum.
        (inner,) = vector.ciphertext()
        if (inner.size(), inner.coeff_modulus_size(), inner.is_ntt_form(), inner.scale) != (2, 1, False, 1):
            raise ValueError("it is not in the form of a fresh one")
        return vector
