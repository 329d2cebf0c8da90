"""BFV and CKKS through TenSEAL, which has wheels and so needs no compiler."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import tenseal
import tenseal.sealapi  # binds the type that `ciphertext()` returns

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

# TenSEAL insists on a second prime, for key switching. Ciphertexts use only the first.
_BFV_PRIME_BITS = [60, 49]
# TenSEAL wraps SEAL's bytes in a protobuf message: 5 bytes that never change, then a length of 3.
_FIXED_BYTES, _WRAPPER_BYTES = 5, 8


class _TensealCipher(Cipher[Any]):
    #: Bytes after SEAL's, which never change.
    _trailer_bytes: ClassVar[int]
    #: Of a fresh ciphertext: polynomials, primes, whether it is in NTT form, and scale.
    _form: ClassVar[tuple[int, int, bool, float]]

    def _open(self, public_key: bytes | None) -> bytes:
        if public_key is None:
            self._context = self._new_context()
            public_key = self._context.serialize(save_secret_key=False, save_galois_keys=False, save_relin_keys=False)
        else:
            self._context = tenseal.context_from(public_key, n_threads=1)
        return public_key

    @abstractmethod
    def _new_context(self) -> tenseal.Context: ...

    @abstractmethod
    def _parse(self, data: bytes) -> Any: ...

    def add(self, total: Any, term: Any) -> None:
        total.add_(term)

    def dump(self, ciphertext: Any) -> bytes:
        return bytes(ciphertext.serialize())

    def _header(self, length: int) -> bytes:
        inner = length - _WRAPPER_BYTES - self._trailer_bytes
        varint = bytes([inner & 0x7F | 0x80, inner >> 7 & 0x7F | 0x80, inner >> 14])
        return self._specimen[:_FIXED_BYTES] + varint + seal_header(self._specimen[_WRAPPER_BYTES:], inner)

    def _load(self, data: bytes) -> Any:
        if not data.endswith(self._specimen[len(self._specimen) - self._trailer_bytes :]):
            raise ValueError("it has the wrong ending")
        vector = self._parse(data)
        # The rest of SEAL's header is compressed, so it is checked after loading. It would fail halfway through a sum.
        (inner,) = vector.ciphertext()
        if (inner.size(), inner.coeff_modulus_size(), inner.is_ntt_form(), inner.scale) != self._form:
            raise ValueError("it is not in the form of a fresh one")
        return vector


class TensealBfv(_TensealCipher):
    _trailer_bytes, _form = 0, (2, 1, False, 1)

    def _new_context(self) -> tenseal.Context:
        require_128_bit_security(_BFV_PRIME_BITS, SLOTS)
        return tenseal.context(tenseal.SCHEME_TYPE.BFV, SLOTS, self.modulus, _BFV_PRIME_BITS, n_threads=1)

    def encrypt(self, slots: Integers) -> bytes:
        return self.dump(tenseal.bfv_vector(self._context, slots))

    def decrypt(self, ciphertext: tenseal.BFVVector) -> Integers:
        return np.array(ciphertext.decrypt(), np.int64)

    def _parse(self, data: bytes) -> tenseal.BFVVector:
        return tenseal.bfv_vector_from(self._context, data)


class TensealCkks(_TensealCipher):
    largest_bytes = CKKS_CIPHERTEXT_BYTES
    _trailer_bytes, _form = 9, (2, 2, True, CKKS_SCALE)

    def _new_context(self) -> tenseal.Context:
        require_128_bit_security(CKKS_PRIME_BITS, 2 * SLOTS)
        return tenseal.context(tenseal.SCHEME_TYPE.CKKS, 2 * SLOTS, coeff_mod_bit_sizes=CKKS_PRIME_BITS, n_threads=1)

    def encrypt(self, slots: Integers) -> bytes:
        return self.dump(tenseal.ckks_vector(self._context, slots, CKKS_SCALE))

    def decrypt(self, ciphertext: tenseal.CKKSVector) -> Integers:
        return rounded(ciphertext.decrypt())

    def _parse(self, data: bytes) -> tenseal.CKKSVector:
        return tenseal.ckks_vector_from(self._context, data)
