import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz import TARGETS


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
