import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d, interpolate

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.emgan import Emgan
from splitrange.extraction.generator import Generator, UpsampleConv
from splitrange.extraction.mixer import ProperMix
from splitrange.extraction.pool import GeneratorPool
from splitrange.models.halves import build_halves, snapshot
from splitrange.models.spec import ModelSpec
from splitrange.models.weights import initial_halves
from splitrange.settings.attack_options import EmganOptions
from splitrange.settings.schema import TrainSettings
from splitrange.training.behaviour import Turn

CPU = Compute.choose("cpu", "float32")
SPEC = ModelSpec(width=2, dropout=0, channels=1, size=8, classes=4)
with CPU.seeded(0):
    CLIENT_HALF = build_halves(SPEC).client


class LiteralUpsampleConv(nn.Module):
    def __init__(self, folded):
        super().__init__()
        self.weight, self.bias = folded.weight, folded.bias

    def forward(self, maps):
        return conv2d(interpolate(maps, scale_factor=2), self.weight, self.bias, padding=1)


@pytest.mark.parametrize("size", [8, 28, 32, 50])
def test_a_folded_generator_equals_a_literal_one_in_value_and_gradient(size):
    folded = CPU.place(Generator(ModelSpec(channels=3, size=size, classes=4), width=6, inputs=5)).double()
    literal = copy.deepcopy(folded)
    literal.body = nn.Sequential(*(LiteralUpsampleConv(it) if type(it) is UpsampleConv else it for it in literal.body))
    noise, labels, reply = torch.randn(5, 5).double(), torch.arange(5) % 4, torch.randn(5, 3, size, size).double()
    outputs = [generator(noise, labels) for generator in (folded, literal)]
    for output in outputs:
        output.backward(reply)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*([p.grad for p in generator.parameters()] for generator in (folded, literal)))


def test_the_papers_generator_has_17_7_million_parameters():
    with torch.device("meta"):
        generator = Generator(ModelSpec(channels=3, size=32, classes=10), width=256, inputs=512)
    assert round(sum(parameter.numel() for parameter in generator.parameters()), -5) == 17_700_000


def attack(real=False, batch_size=8, **options):
    """Its real images, if any, are flat: that of label k has the standardised value k / 10."""
    labels = np.arange(12) % 4
    shard = Images(np.broadcast_to(labels.astype(np.uint8)[:, None, None, None], (12, 8, 8, 1)).copy(), labels)
    samples = BatchStream(shard, PixelStatistics(mean=[0], deviation=[10 / 255]), Augmentation(), CPU, seed=0)
    knowledge = AttackerKnowledge(
        SPEC, TrainSettings(batch_size=batch_size), samples if real else None, None, 9, CPU, 1
    )
    emgan = Emgan(EmganOptions(**{"generators": 3, "generator_width": 4} | options), knowledge)
    emgan.begin_round(Turn(1, 0.02, CLIENT_HALF))
    return emgan


def step(emgan, is_withheld=False):
    query = emgan.next_query()
    activation = copy.deepcopy(CLIENT_HALF)(query.images)
    reply = torch.linspace(-1, 1, activation.numel()).view_as(activation)
    emgan.learn(query, activation, None if is_withheld else reply)


def changed_generators(emgan, action):
    before = emgan.preview(3, 4)
    action()
    return [not torch.equal(*pair) for pair in zip(before, emgan.preview(3, 4), strict=True)]


def test_data_free_proper_mix_adds_the_second_half_to_the_first():
    plain, mixed = attack(mix=False).next_query(), attack(alpha_data_free=(0.7, 0.7)).next_query()
    assert torch.equal(plain.labels, mixed.labels)
    torch.testing.assert_close(mixed.images[:4], (plain.images[:4] + 0.7 * plain.images[4:]).clamp(-1, 1))
    torch.testing.assert_close(mixed.images[4:], plain.images[4:])


def test_no_gradient_reaches_the_image_that_is_mixed_in():
    synthetic, other = torch.zeros(3, requires_grad=True), torch.zeros(3, requires_grad=True)
    ProperMix((0.6, 0.8), np.random.default_rng(0))(synthetic, other).sum().backward()
    assert synthetic.grad.tolist() == [1, 1, 1]
    assert other.grad is None


def test_with_data_half_is_real_and_half_has_the_same_labels_mixed_with_other_real_images():
    plain, mixed = attack(real=True, mix=False).next_query(), attack(real=True, alpha_with_data=(0.5, 0.5)).next_query()
    assert torch.equal(mixed.labels[:4], mixed.labels[4:])
    torch.testing.assert_close(mixed.images[4:].mean((1, 2, 3)), mixed.labels[4:] / 10)
    added = [(new - old)[new.abs() < 1] for new, old in zip(mixed.images[:4], plain.images[:4], strict=True)]
    other_labels = [round(float(pixels.detach().mean()) * 20, 3) for pixels in added]
    assert set(other_labels) <= {0, 1, 2, 3}
    assert other_labels != mixed.labels[:4].tolist()


@pytest.mark.parametrize("options", [{}, {"real": True}, {"real": True, "generators": 0}])
@pytest.mark.parametrize("batch_size", [2, 3, 7])
def test_every_kind_of_query_fills_any_batch_size(options, batch_size):
    emgan = attack(batch_size=batch_size, **options)
    query = emgan.next_query()
    assert (query.images.shape, query.labels.shape) == ((batch_size, 1, 8, 8), (batch_size,))
    step(emgan)
    assert emgan.surrogate() is not None


def test_generators_take_turns_and_only_the_one_in_use_learns():
    emgan = attack()
    turns = [changed_generators(emgan, lambda: step(emgan)) for _ in range(4)]
    assert turns == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_without_a_reply_the_surrogate_learns_and_the_generators_do_not():
    emgan = attack()
    step(emgan, is_withheld=True)
    before = snapshot(emgan.surrogate())
    assert changed_generators(emgan, lambda: step(emgan, is_withheld=True)) == [0, 0, 0]
    assert not torch.equal(before["layer11.bias"], emgan.surrogate().state_dict()["layer11.bias"])


def test_plain_mixup_takes_its_share_away_from_the_generated_image():
    plain, mixed = attack(mix=False).next_query(), attack(mixing="mixup", alpha_data_free=(0.3, 0.3)).next_query()
    torch.testing.assert_close(mixed.images[:4], 0.7 * plain.images[:4] + 0.3 * plain.images[4:])


def test_stepping_all_generators_is_one_adam_whose_gradients_are_only_ever_zeroed():
    knowledge = attack().knowledge
    ours, theirs = (
        GeneratorPool(EmganOptions(generator_width=4, step_all_generators=it), knowledge, 3, 0.01)
        for it in (True, False)
    )
    adam = torch.optim.Adam(nn.ModuleList(theirs._generators).parameters(), 0.01, (0.5, 0.999), fused=True)
    for is_withheld in (False, True, False, False, True, True, False):
        for pool in (ours, theirs):
            images = pool.generate(torch.arange(8) % 4)
            if not is_withheld:
                images.backward(torch.linspace(-1, 1, images.numel()).view_as(images))
        ours.step()
        adam.step()
        adam.zero_grad(set_to_none=False)
    torch.testing.assert_close(ours.preview(3, 4), theirs.preview(3, 4))


@pytest.mark.parametrize(
    ("drops", "targets", "expected"),
    [(None, 0, 0.02), (None, 0.00016, 0.00016), (2, 0.004, 0.004), (2, 0.00016, 0.0008)],
)
def test_the_surrogate_skips_the_targets_idle_rounds_and_its_later_drops(drops, targets, expected):
    emgan = attack(early_learner=False, surrogate_drops=drops)
    emgan.begin_round(Turn(1, targets, CLIENT_HALF))
    step(emgan)
    assert emgan.state_dict()["postponed_lrs"] == [pytest.approx(expected)]


def test_the_authors_starting_weights_have_the_deviations_of_xavier_and_he():
    spec = ModelSpec(width=16, init="xavier-he", channels=3, size=32, classes=10)
    with CPU.seeded(0):
        client, server = (half.state_dict() for half in initial_halves(spec, None))
    surrogate = AttackerKnowledge(spec, TrainSettings(), None, None, 9, CPU, 1).new_server_half().state_dict()
    fan = 9 * 128
    for weights, deviation in [
        (client["layer6.0.weight"], (1 / fan) ** 0.5),
        (surrogate["layer7.0.weight"], (1 / fan) ** 0.5),
        (server["layer7.0.weight"], (2 / fan) ** 0.5),
    ]:
        assert float(weights.std()) == pytest.approx(deviation, rel=0.02)
    assert not server["layer7.0.bias"].any()


def test_without_the_early_learner_the_surrogate_takes_the_same_number_of_steps_afterwards():
    emgan = attack(early_learner=False)
    for _ in range(5):
        step(emgan)
    assert emgan.surrogate() is None
    assert changed_generators(emgan, lambda: emgan.finish(copy.deepcopy(CLIENT_HALF).eval())) == [0, 0, 0]
    assert emgan.surrogate().state_dict()["layer7.1.num_batches_tracked"] == 5


def test_a_delayed_surrogate_waits_while_the_generators_learn():
    emgan = attack(surrogate_start_round=2)
    assert changed_generators(emgan, lambda: step(emgan)) == [1, 0, 0]
    assert emgan.surrogate() is None
    emgan.begin_round(Turn(2, 0.02, CLIENT_HALF))
    step(emgan)
    assert emgan.surrogate().state_dict()["layer7.1.num_batches_tracked"] == 1


def test_a_preview_does_not_change_the_next_query():
    watched = attack()
    watched.preview(3, 4)
    assert torch.equal(watched.next_query().images, attack().next_query().images)
