"""A party's state, saved and put back into a twin."""

import itertools
import random
from collections import Counter, defaultdict, deque

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import own_models
from splitrange.compute import Compute
from splitrange.compute.convolutions import Subsampling, avoid_narrow_strides
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.errors import RunError
from splitrange.extraction import emgan_plus
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.keeping.describing import UnsavableError
from splitrange.keeping.keeper import Keeper
from splitrange.models.halves import build_halves, snapshot
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import AttackSettings, TrainSettings
from splitrange.training.client import ClientTrainer


class Learner:
    """Keeps its state in every way that a plug-in might."""

    def __init__(self):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).to(memory_format=torch.channels_last)
        self.optimiser = torch.optim.Adam(self.model.parameters(), fused=True)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimiser, 2, 0.5)
        self.streams = np.random.default_rng(0), random.Random(0), torch.Generator().manual_seed(0)
        self.first = self.second = torch.zeros(2)
        self.recent, self.seen, self.head = deque(maxlen=2), defaultdict(list), None
        total = 0

        def tally(value):
            nonlocal total
            total += value
            return total

        self.tally = tally

    def step(self):
        numpy_stream, python_stream, torch_stream = self.streams
        if self.head is None:
            self.head = nn.Linear(4, 1)
            self.head_optimiser = torch.optim.SGD(self.head.parameters(), 0.1, 0.9)
        images = torch.randn(2, 3, 5, 5, generator=torch_stream) * self.tally(python_stream.random())
        loss = self.head(self.model(images).amax((2, 3))).square().sum() * numpy_stream.uniform()
        loss.backward()  # never cleared, as in gradient accumulation
        for it in (self.optimiser, self.head_optimiser, self.schedule):
            it.step()
        self.first = self.first + loss.detach()
        self.second += 1
        self.recent.append(loss)
        self.seen[len(self.recent)].append(np.float32(loss.item()))
        return [it.item() for it in self.recent], self.first.tolist(), self.second.tolist(), repr(self.seen)


def twin_after(build, change):
    original, twin = {"it": build()}, {"it": build()}
    keeper, twins_keeper = Keeper(original), Keeper(twin)
    change(original["it"])
    return original["it"], twins_keeper.restore(keeper.save(original))["it"]


@pytest.mark.parametrize("steps", [0, 3])
def test_a_twin_goes_on_exactly_as_the_original_does(steps):
    original, twin = twin_after(Learner, lambda it: [it.step() for _ in range(steps)])
    futures = []
    for it in (original, twin):
        torch.manual_seed(1)
        futures.append([it.step() for _ in range(4)])
    assert futures[0] == futures[1]


def test_an_attacker_that_has_replaced_its_generators_goes_on_exactly(monkeypatch):
    monkeypatch.setattr(emgan_plus, "_EARLIEST_RENEWAL", 1)
    spec, train = ModelSpec(width=2, channels=1, size=8, classes=2), TrainSettings(batch_size=4)
    compute, half = Compute.choose("cpu", "float32"), snapshot(build_halves(spec).client)
    images = Images(np.arange(640, dtype=np.uint8).reshape(10, 8, 8, 1), np.arange(10) % 2)

    def build():
        samples = BatchStream(images, PixelStatistics.of(images), Augmentation(crop=1), compute, 0)
        knowledge = AttackerKnowledge(spec, train, samples, None, 2, compute, 0)
        attack = emgan_plus.EmganPlus(AttackSettings(generators=2, generator_width=4), knowledge)
        return ClientTrainer(attack, [], spec, train, compute, 0)

    def play(trainer):
        trainer.begin_round(half, 1, 0.1)
        for _ in range(3):
            trainer.learn((activation := trainer.ask()[0]).sin())
        return activation

    original, twin = twin_after(build, play)
    assert torch.equal(play(original), play(twin))


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
values = st.recursive(
    scalars | st.binary() | st.slices(9) | st.frozensets(scalars) | st.sets(scalars) | st.text().map(Counter),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(scalars | st.tuples(scalars), inner),
)


@given(values)
def test_plain_values_come_back_equal(value):
    assert twin_after(list, lambda it: it.append(value))[1] == [value]


@pytest.mark.parametrize(
    "tensor",
    [
        torch.arange(24.0).view(2, 3, 4).permute(2, 0, 1),
        torch.ones(2, 1, 3, 3, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last),
        torch.arange(10)[2::3],
        torch.tensor(True).expand(2, 2),
        torch.empty(0, 3),
    ],
    ids=["permuted", "channels last", "a slice", "expanded", "empty"],
)
def test_tensors_keep_their_type_and_values_beside_a_view_of_them(tensor):
    for back in twin_after(list, lambda it: it.extend([tensor, tensor.detach()]))[1]:
        torch.testing.assert_close(back, tensor, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "cut"),
    [(f"{own_models.__file__}:Homemade", "stem"), ("timm.models:resnet18", "layer2"), ("mobilenetv2", 5)],
    ids=["homemade", "timm", "built in"],
)
def test_a_users_model_is_saved_with_its_mode(name, cut):
    spec = ModelSpec(name=name, cut=cut, channels=3, size=16, classes=3)
    original, twin = twin_after(
        lambda: [*map(Compute.choose("cpu", "float32").place, build_halves(spec))], lambda it: it[1].eval()
    )
    for saved, restored in zip(original, twin, strict=True):
        torch.testing.assert_close(restored.state_dict(), saved.state_dict(), rtol=0, atol=0)
        assert restored.training == saved.training


class Holder:
    pass


@pytest.mark.parametrize("thing", [itertools.count(), iter([1]), (it for it in "ab"), lambda: 0, np.array(["a"])])
def test_what_cannot_be_saved_is_named_and_never_left_out(thing):
    with pytest.raises(UnsavableError, match=r"it\.turns is a \w+, which cannot be saved"):
        twin_after(Holder, lambda it: setattr(it, "turns", thing))


def test_a_class_can_save_itself():
    class Counting:
        def __init__(self):
            self.turns = itertools.count()

        def state_dict(self):
            self.turns = itertools.count(turn := next(self.turns))
            return {"turn": turn}

        def load_state_dict(self, state):
            self.turns = itertools.count(state["turn"])

    assert next(twin_after(Counting, lambda it: [next(it.turns), next(it.turns)])[1].turns) == 2


def test_a_state_fits_a_layer_that_has_since_been_given_another_kernel_and_leaves_it_that():
    old, new = ({"layer": nn.Conv2d(4, 8, 1, stride=2)} for _ in range(2))
    avoid_narrow_strides(new["layer"])
    restored = Keeper(new).restore(Keeper(old).save(old))["layer"]
    assert torch.equal(restored.weight, old["layer"].weight)
    assert isinstance(restored._conv_forward, Subsampling)


def test_a_state_does_not_go_into_a_party_of_another_build():
    roots = {"it": nn.Linear(2, 2)}
    with pytest.raises(RunError, match="built differently"):
        Keeper({"it": nn.Sequential(nn.ReLU())}).restore(Keeper(roots).save(roots))
