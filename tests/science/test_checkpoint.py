"""A `state_dict` as bytes and back. `test_contract.py` resumes every attack and defence on real services."""

import itertools
from collections import Counter, deque

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from splitrange.checkpoint import from_bytes, state_of, to_bytes
from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.defences.client import ClientDefence
from splitrange.defences.loss_dispatch import LossDispatch
from splitrange.errors import UnsavableError
from splitrange.extraction import emgan_plus
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.models.halves import build_halves, snapshot
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import AttackSettings, TrainSettings
from splitrange.training.client import ClientTrainer

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(
    scalars | st.sets(scalars),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(scalars | st.tuples(scalars), inner),
)


@given(values)
def test_plain_values_come_back_equal(value):
    assert from_bytes(to_bytes({"it": value})) == {"it": value}


@pytest.mark.parametrize(
    ("tensor", "is_dense"),
    [
        (torch.arange(24.0).view(2, 3, 4).permute(2, 0, 1), True),
        (torch.ones(2, 5, 3, 3, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last), True),
        (torch.arange(10)[2::3], False),
        (torch.tensor(True).expand(2, 2), False),
        (torch.empty(0, 3), False),
    ],
    ids=["permuted", "channels last", "a slice", "expanded", "empty"],
)
def test_tensors_keep_their_type_values_and_layout_beside_a_view_of_them(tensor, is_dense):
    for back in from_bytes(to_bytes({"own": tensor, "view": tensor.detach()})).values():
        torch.testing.assert_close(back, tensor, rtol=0, atol=0, check_stride=is_dense)


@pytest.mark.parametrize("array", [np.arange(6).reshape(2, 3)[:, ::-1], np.empty(0), np.float32(2), np.ones(2, bool)])
def test_arrays_come_back_equal(array):
    back = from_bytes(to_bytes({"it": array}))["it"]
    assert type(back) is type(array)
    np.testing.assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize("thing", [itertools.count(), lambda: 0, np.array(["a"]), nn.ReLU(), Counter(), deque()])
def test_what_would_not_come_back_as_it_was_is_named_and_refused(thing):
    with pytest.raises(UnsavableError, match=rf"state\['turns'\]\[0\] is a {type(thing).__name__};"):
        to_bytes({"turns": [thing]})


class Counting(ClientDefence):
    seen = 0

    def on_gradients(self, step):
        self.seen += 1


class Saving(Counting):
    def state_dict(self):
        return {"seen": self.seen}


class Extended(LossDispatch):
    def begin_round(self, roster):
        super().begin_round(roster)
        self.rosters = [roster]


def test_state_that_an_inherited_state_dict_would_leave_out_is_refused():
    counting, saving, extended = (kind(None, None) for kind in (Counting, Saving, Extended))
    assert state_of(counting) == {}
    for defence in (counting, saving):
        defence.on_gradients(None)
    extended.begin_round(["client-0"])
    assert state_of(saving) == {"seen": 1}
    for defence, words in ((counting, "Counting keeps seen;"), (extended, "Extended keeps rosters;")):
        with pytest.raises(UnsavableError, match=words):
            state_of(defence)


def test_an_attacker_that_has_replaced_its_generators_goes_on_exactly(monkeypatch):
    monkeypatch.setattr(emgan_plus, "_EARLIEST_RENEWAL", 1)
    spec, train = ModelSpec(width=2, channels=1, size=8, classes=2), TrainSettings(batch_size=4)
    compute, half = Compute.choose("cpu", "float32"), snapshot(build_halves(spec).client)
    images = Images(np.arange(640, dtype=np.uint8).reshape(10, 8, 8, 1), np.arange(10) % 2)

    def build():
        samples = BatchStream(images, PixelStatistics.of(images), Augmentation(crop=1), compute, 0)
        knowledge = AttackerKnowledge(spec, train, samples, None, 2, compute, 0)
        attack = emgan_plus.EmganPlus(AttackSettings(generators=2, generator_width=4), knowledge)
        return ClientTrainer(attack, [], spec, train, compute, 0), attack, knowledge

    def play(trainer, attack, knowledge):
        trainer.begin_round(half, 1, 0.1)
        for _ in range(3):
            trainer.backward((activation := trainer.forward()[0]).sin())
        return activation, attack.preview(1, 2)

    play(*(original := build()))
    for saved, restored in zip(original, twin := build(), strict=True):
        restored.load_state_dict(from_bytes(to_bytes(saved.state_dict())))
    torch.testing.assert_close(play(*twin), play(*original), rtol=0, atol=0)
