"""The defences of the activation, and the bits that carry what they give."""

import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist, squareform

from splitrange.defences.nopeek import distance_correlation
from splitrange.inversion.pairs import Pairs, kernel_decoders, look_up
from splitrange.models.defence_layers import ClippedNoise, Encoder, Quantiser
from splitrange.models.spec import WireFormat
from splitrange_orchestrator.evaluation.leak_scores import Comparison, picked_out
from splitrange_services.transport.activations import from_wire, to_wire, wire_specs
from splitrange_services.transport.tensors import specs_of

SHAPES = st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@given(shape=SHAPES, bits=st.integers(1, 8), scale=st.sampled_from([0, 1e-3, 1, 1e4]))
def test_the_wire_carries_a_quantised_activation_in_its_bits_and_two_floats(shape, bits, scale):
    activation, wire = scale * torch.randn(3, *shape), WireFormat(shape=shape, bits=bits, is_ranged=True)
    quantised = Quantiser(bits)(activation)
    sent = to_wire(quantised, wire)
    assert specs_of(sent) == wire_specs(wire, 3)
    assert sum(it.nbytes for it in sent.values()) == 3 * (math.ceil(math.prod(shape) * bits / 8) + 8)
    assert torch.equal(from_wire(sent, wire), quantised)
    for row, exact in zip(quantised, activation, strict=True):
        assert len(row.unique()) <= 2**bits
        assert (row - exact).abs().max() <= (exact.max() - exact.min()) / (2**bits - 1) * 0.5001


@given(shape=SHAPES, bits=st.integers(2, 40), pull=st.sampled_from([0, 0.3, 1]))
def test_the_wire_carries_a_code_in_its_bits_alone(shape, bits, pull):
    code, wire = Encoder(shape, bits, 3, pull)(torch.randn(4, *shape)).detach(), WireFormat(shape=(bits,), bits=1)
    sent = to_wire(code, wire)
    assert sum(it.nbytes for it in sent.values()) == 4 * math.ceil(bits / 8)
    assert torch.equal(from_wire(sent, wire), code)


@pytest.mark.parametrize(
    ("classes", "bits", "distance"), [(2, 1, 1), (16, 4, 1), (10, 16, 4), (1000, 10, 1), (100, 64, 16)]
)
def test_no_two_classes_share_a_code_word(classes, bits, distance):
    assert bits * pdist(Encoder((4,), bits, classes, 1).words, "hamming").min() >= distance


def test_at_full_pull_a_code_tells_nothing_but_a_class():
    encoder, activation, labels = Encoder((8, 4, 4), 16, 5, 1), 100 * torch.randn(200, 8, 4, 4), torch.arange(200) % 5
    with torch.no_grad():
        encoder.body[-1].weight.mul_(1000)  # so that every tanh is at its end
    assert torch.equal(encoder(activation, labels), encoder.words[labels])
    assert {tuple(it) for it in encoder(activation).tolist()} <= {tuple(it) for it in encoder.words.tolist()}
    encoder.pull = 0
    assert torch.equal(encoder(activation, labels), encoder(activation))
    assert len(encoder(activation).unique(dim=0)) > 50


def test_an_encoder_learns_its_classes_from_a_reply_of_zeros():
    encoder, labels = Encoder((6,), 16, 3, 1), torch.arange(60) % 3
    activation, optimiser = torch.eye(6)[labels] + 0.1 * torch.randn(60, 6), torch.optim.SGD(encoder.parameters(), 0.1)
    for _ in range(30):
        optimiser.zero_grad()
        encoder(activation, labels).backward(torch.zeros(60, 16))
        optimiser.step()
    assert torch.equal(encoder.eval()(activation), encoder.words[labels])


def test_noise_follows_a_clip_of_each_sample():
    activation = torch.randn(2, 100, 100) * torch.tensor([0.1, 50]).view(2, 1, 1)
    clipped = ClippedNoise(2, 0)(activation)
    assert torch.equal(clipped[0], activation[0])
    assert clipped[1].square().mean().sqrt() == pytest.approx(2)
    assert (ClippedNoise(2, 0.5).eval()(activation) - clipped).std() == pytest.approx(1, abs=0.02)


def test_nopeek_penalises_the_distance_correlation_as_szekely_defines_it():
    def centred(rows):
        distances = squareform(pdist(rows))
        return distances - distances.mean(0) - distances.mean(1)[:, None] + distances.mean()

    first = torch.randn(20, 7)
    second = first[:, :3].square() + torch.randn(20, 3)
    a, b = centred(first), centred(second)
    defined = math.sqrt((a * b).mean() / math.sqrt((a * a).mean() * (b * b).mean()))
    assert distance_correlation(first, second) == pytest.approx(defined, abs=1e-5)


def test_a_code_is_looked_up_only_if_many_images_gave_it():
    codes, labels = torch.tensor([[1.0], [-1.0]]).repeat(100, 1), torch.zeros(200).long()
    pairs = Pairs(codes, labels, codes.view(-1, 1, 1, 1) + torch.randn(200, 1, 2, 2))
    assert torch.allclose(look_up([pairs], codes[:1], labels[:1])[0], pairs.images[::2].mean(0))
    assert look_up([pairs.at(slice(20))], codes[:1], labels[:1]) is None
    assert look_up([pairs], codes[:1], labels[:1] + 1) is None


def test_a_decoder_reads_a_code_whose_meaning_depends_on_the_label():
    codes, labels = torch.tensor([*itertools.product([-1.0, 1.0], [0, 1])] * 50).T
    images = (codes * (2 * labels - 1)).view(-1, 1, 1, 1)
    pairs = Pairs(codes[:, None], labels.long(), images)
    guesses = [it(*pairs[:2]) for it in kernel_decoders(pairs, torch.zeros(2, 1, 1, 1), [-1, 1])]
    assert min((it - images).abs().max() for it in guesses) < 0.05


def test_a_copy_picks_out_its_original_and_a_smear_does_so_by_chance():
    random = np.random.default_rng(0)

    def draw():
        return random.integers(0, 256, (400, 8, 8, 1), np.uint8)

    originals, guesses = draw(), draw()
    assert picked_out(Comparison(originals, originals // 9, guesses), draw) == 1
    assert picked_out(Comparison(originals, draw(), guesses), draw) == pytest.approx(0.05, abs=0.03)
    assert picked_out(Comparison(originals, originals, guesses), lambda: originals) == pytest.approx(0.05)
