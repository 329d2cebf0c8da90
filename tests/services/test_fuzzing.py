import pytest
from conftest import require_backend
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz import TARGETS, keyed
from splitrange.encryption.sums import EncryptedSum
from splitrange.errors import ProtocolError


@pytest.mark.parametrize("target", TARGETS)
def test_a_decoder_takes_what_is_sound_and_survives_any_damage(target):
    assert TARGETS[target](b"")
    outcomes = set()

    @settings(max_examples=100)
    @given(st.binary(min_size=5, max_size=40))
    def damage(data):
        outcomes.add(TARGETS[target](data))

    damage()
    assert False in outcomes


def test_ciphertexts_that_hide_nothing_are_refused_and_crash_nothing():
    cipher, sound = keyed(require_backend("pyfhel"), "bfv")
    total, hollow = EncryptedSum(cipher), sound[: -(2**16)] + bytes(2**16)
    total.add([hollow])
    with pytest.raises(ProtocolError, match="cannot be added"):
        total.add([hollow])
