"""The split server's attack on activations."""

from itertools import count

import numpy as np
import pytest
import torch

import own_models
from splitrange.inversion.decoder import Decoder
from splitrange.scoring.likeness import likeness
from splitrange.settings.loading import validate
from splitrange_orchestrator.evaluation.activation_inversion import ActivationProbes
from splitrange_orchestrator.verdicts.leak_outcome import attack_doubts
from splitrange_orchestrator.verdicts.leak_text import describe_leak

KEYS = {
    "rounds": 0,
    "attack.name": "none",
    "model.name": "convnet",
    "model.cut": 1,
    "inversion.attack": "decoder",
    "inversion.decoder_width": 8,
    "inversion.decoder_steps": 60,
    "inversion.decoder_search_steps": 40,
}
BLANKING = """
from splitrange.defences.client import ClientDefence
class Blank(ClientDefence):
    def on_activation(self, activation):
        return activation * 0
"""
SHUFFLING = """
import torch
from splitrange.defences.client import ClientDefence
class Shuffle(ClientDefence):
    def on_activation(self, activation):
        order = torch.randperm(activation[0].numel(), generator=torch.Generator().manual_seed(0))
        return activation.flatten(1)[:, order].view(activation.shape).mul(32).round() / 32
"""


async def decoded(services, changes):
    async with services.configured(KEYS | changes) as run:
        for number in range(1, run.experiment.settings.rounds + 1):
            await run.play(number)
        half = await run.half("aggregator", 0)
        probes = ActivationProbes(
            run.experiment, run.truth, run.schedule, run.federation, half, lambda share: None, count(1)
        )
        return await probes.run(), probes.gallery, run


@pytest.mark.parametrize("size", [8, 45, 224])
@pytest.mark.parametrize(
    "shape", [(6,), (6, 1, 1), (3, 2, 2), (3, 8, 8), (7, 7, 5), (17, 6), (2, 3, 4, 5), (2, 60, 60)]
)
def test_a_decoder_fits_any_activation_to_any_image(shape, size):
    assert Decoder(shape, (3, size, size), 4)(torch.randn(2, *shape)).shape == (2, 3, size, size)


async def test_a_shallow_cut_gives_the_images_away_and_the_server_never_had_them(services):
    result, gallery, run = await decoded(services, {})
    assert (result.outcome, result.strongest, result.attackers["adaptive"].leaked) == ("leaked", "adaptive", 8)
    assert result.psnr > result.naive_psnr + 3 > result.label_floor.psnr + 6
    assert result.label_floor.psnr > result.floor_psnr
    assert result.floor.leaked == result.label_floor.leaked == 0
    assert result.mse == pytest.approx(
        np.square((gallery["original"] - gallery["adaptive"].astype(float)) / 255).mean()
    )
    originals = {image.tobytes() for image in gallery["original"]}
    assert not originals & {image.tobytes() for image in run.truth.data.test.pixels}
    assert all(it.is_floating_point() for it in run.setups["split-server"].tensors.values())
    train = run.truth.data.train
    is_victim = np.array([image.tobytes() in originals for image in train.pixels])
    guesses = [train.pixels[~is_victim & (train.labels == it)].mean(0).round() for it in train.labels[is_victim]]
    assert result.label_floor.psnr == pytest.approx(likeness(train.pixels[is_victim], guesses).psnr.mean())


@pytest.mark.parametrize(
    ("changes", "outcome", "words"),
    [
        ({}, "held", "got no image from the activations"),
        ({"inversion.control": "false"}, "inconclusive", "inversion.control is off"),
        ({"inversion.decoder_steps": 1, "inversion.decoder_search_steps": 0}, "inconclusive", "at the first cut too"),
    ],
)
@pytest.mark.slow
async def test_a_decoder_that_fails_counts_only_if_it_works_at_the_first_cut(
    services, tmp_path, changes, outcome, words
):
    (tmp_path / "blank.py").write_text(BLANKING)
    result, *_ = await decoded(services, {"defence.client": tmp_path / "blank.py:Blank", "model.cut": 2} | changes)
    assert result.outcome == outcome
    assert words in next(describe_leak(validate({})[0], result))


@pytest.mark.parametrize(("search_steps", "least_gain"), [(0, 3), (100, 15)], ids=["linear", "through the rounding"])
async def test_a_fixed_shuffle_with_rounding_hides_nothing(services, tmp_path, search_steps, least_gain):
    (tmp_path / "shuffle.py").write_text(SHUFFLING)
    keys = {"defence.client": tmp_path / "shuffle.py:Shuffle", "inversion.decoder_search_steps": search_steps}
    result, *_ = await decoded(services, keys)
    assert result.outcome == "leaked"
    assert result.psnr > max(result.label_floor.psnr, result.naive_psnr) + least_gain


@pytest.mark.slow
async def test_a_decoder_that_is_short_of_images_is_inconclusive(services):
    keys = {"model.cut": 3, "data.test_samples": 1, "inversion.decoder_search_steps": 0, "inversion.decoder_steps": 150}
    result, *_ = await decoded(services, keys | {"inversion.control": "false"})  # which one image would fail too
    assert (result.proxy_images, result.more_images, result.attackers["adaptive"].leaked) == (1, 233, 0)
    assert result.with_more_images.psnr > result.psnr + 3
    assert result.outcome == "inconclusive"
    assert "short of images" in " ".join(attack_doubts(result))


FADING = """
from splitrange.defences.client import ClientDefence
class Fading(ClientDefence):
    def __init__(self, options, spec):
        super().__init__(options, spec)
        self.steps = 0
    def on_gradients(self, step):
        self.steps += 1
    def on_activation(self, activation):
        return activation * (self.steps < 5)
"""


async def test_a_half_that_hides_the_images_only_in_the_end_has_leaked_them_in_round_1(services, tmp_path):
    (tmp_path / "fading.py").write_text(FADING)
    result, *_ = await decoded(services, {"defence.client": tmp_path / "fading.py:Fading", "rounds": 2})
    assert (result.attackers["adaptive"].leaked, result.attackers["early"].leaked) == (0, 8)
    assert (result.outcome, result.strongest, result.of) == ("leaked", "early", "activation")


async def test_it_attacks_a_users_transformer_with_shapes_for_proxies_and_repeats(services):
    keys = {"model.name": f"{own_models.__file__}:vit", "inversion.proxy": "shapes", "inversion.control": "false"}
    short = {"inversion.decoder_steps": 20, "inversion.decoder_search_steps": 3}
    first, second = [(await decoded(services, keys | short))[0] for _ in range(2)]
    assert first == second
    assert first.proxy_images == 4096
