"""The attacks beyond EMGAN, against a fixed server half whose replies come from plain PyTorch."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d, cross_entropy

from splitrange.catalogue import ATTACK
from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, BatchStream
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.models.halves import activation_shape, build_halves, meta_halves
from splitrange.models.spec import ModelSpec
from splitrange.settings.plugins import build
from splitrange.settings.schema import AttackSettings, TrainSettings
from splitrange.training.behaviour import Turn
from splitrange_services.transport.tensors import specs_of

CPU = Compute.choose("cpu", "float32")
MLP = ModelSpec(name="mlp", width=12, cut=1, channels=1, size=8, classes=4)


class Duel:
    """The target has random weights, and its own answers are the truth."""

    def __init__(self, name, steps, spec=MLP, samples=0, batch_size=32, **options):
        self.steps = steps
        with CPU.seeded(0), torch.no_grad():
            self.client, self.server = (half.eval() for half in build_halves(spec))
            pixels = torch.randint(256, (600, spec.channels, spec.size, spec.size), dtype=torch.uint8)
            self.activations = self.client(pixels / 64 - 2)
            classifier = [it for it in self.server.modules() if isinstance(it, nn.Linear)][-1]
            if spec is MLP:  # or it would give one answer throughout, and not be sure of that
                classifier.weight *= 30
                classifier.bias -= self.server(self.activations).mean(0)
            self.truth = self.server(self.activations).argmax(1)
        self.images = Images(pixels.permute(0, 2, 3, 1).numpy(), self.truth.numpy())
        own = self.stream(self.images.take(np.arange(samples))) if samples else None
        auxiliary = self.stream(Images(255 - self.images.pixels, 0 * self.images.labels))
        knowledge = AttackerKnowledge(spec, TrainSettings(batch_size=batch_size), own, auxiliary, steps, CPU, 1)
        settings = AttackSettings(
            **{"generators": 2, "generator_width": 4, "matching_lr": 0.02, "gm_offline_steps": 200} | options
        )
        self.attack = build(ATTACK, name, settings, knowledge)

    def stream(self, images):
        return BatchStream(images, PixelStatistics(mean=[128 / 255], deviation=[64 / 255]), Augmentation(), CPU, 0)

    def play(self, threshold=0):
        """Replies are withheld below a loss of `threshold`."""
        half, self.sent, self.losses = copy.deepcopy(self.client), [], []
        self.attack.begin_round(Turn(1, 0.02, half))
        with CPU.seeded(2):
            for _ in range(self.steps):
                query = self.attack.next_query()
                activation = self.attack.activate(query, half)
                received = activation.detach().requires_grad_()
                loss = cross_entropy(self.server(received), query.labels)
                self.sent.append((received.detach(), query.labels))
                self.losses.append(loss.item())
                self.attack.learn(
                    query, activation, torch.autograd.grad(loss, received)[0] if loss >= threshold else None
                )
            self.attack.finish(self.client)
        return self

    def fidelity(self):
        return float((self.attack.surrogate().eval()(self.activations).argmax(1) == self.truth).float().mean())


@pytest.mark.parametrize("name", ["craft-me", "gan-me", "gm-me", "train-me", "softtrain-me", "mimic"])
def test_each_attack_gets_well_past_guessing(name):
    duel = Duel(name, 120, samples=60 * ("train" in name)).play()
    assert duel.fidelity() > duel.truth.bincount().max() / 600 + 0.15


def test_emgan_plus_gets_more_than_emgan_from_as_many_queries():
    plain, plus = (Duel(name, 200).play().fidelity() for name in ("emgan", "emgan-plus"))
    assert plus > plain + 0.1


def test_emgan_plus_lifts_its_loss_over_a_threshold_that_starves_emgan():
    plain, plus = (np.mean(np.array(Duel(it, 300).play(1).losses) < 1) for it in ("emgan", "emgan-plus"))
    assert plus <= 0.05 < plain


def test_emgan_plus_leaves_the_client_half_as_it_came():
    duel = Duel("emgan-plus", 2, ModelSpec(width=2, channels=1, size=8, classes=4))
    half = copy.deepcopy(duel.client).train()
    duel.attack.begin_round(Turn(1, 0.02, half))
    query = duel.attack.next_query()
    activation = duel.attack.activate(query, half)
    duel.attack.learn(query, activation, torch.ones_like(activation))
    assert all(parameter.grad is None for parameter in half.parameters())
    torch.testing.assert_close(half[0][1].running_mean, duel.client[0][1].running_mean)


def test_mimic_moves_only_what_the_peer_check_sees():
    duel = Duel("mimic", 1, ModelSpec(width=2, cut=1, channels=1, size=28, classes=4), samples=60)
    duel.attack.begin_round(Turn(1, 0.02, duel.client))
    query = duel.attack.next_query()
    sent, plain = duel.attack.activate(query, duel.client).detach(), duel.client(query.images).detach()
    pooling = adaptive_avg_pool2d(torch.eye(14 * 14).view(-1, 14, 14), 4).flatten(1)
    shifts = (sent - plain).flatten(2).flatten(0, 1)
    smallest = torch.linalg.lstsq(pooling.T, (shifts @ pooling).T, driver="gelsd").solution.T
    torch.testing.assert_close(shifts, smallest, atol=1e-4, rtol=1e-3)
    assert shifts.abs().max() > 0.01


@pytest.mark.parametrize(("samples", "expected"), [(60, [1, 1, 0, 1, 0.3]), (0, [1] * 5)])
def test_mimic_with_images_drops_as_much_of_its_disguise_as_the_server_lets_it(samples, expected):
    duel, disguises = Duel("mimic", 1000, samples=samples), []
    duel.attack.begin_round(Turn(1, 0.02, duel.client))
    for replies in ([], [False], [True] * 60, [False] * 3, [True] * 60):
        for is_answered in replies:
            activation = duel.attack.activate(query := duel.attack.next_query(), duel.client)
            duel.attack.learn(query, activation, torch.ones_like(activation) if is_answered else None)
        disguises.append(duel.attack.state_dict()["disguise"][0])
    assert disguises == pytest.approx(expected)


def test_gm_me_sends_each_auxiliary_image_under_every_label():
    sent = Duel("gm-me", 4, gm_offline_steps=1).play().sent
    assert all(torch.equal(activation, sent[0][0]) for activation, _ in sent)
    assert torch.stack([labels for _, labels in sent]).sort(0).values.T.tolist() == [[0, 1, 2, 3]] * 32


def test_soft_labels_favour_the_targets_second_choice():
    duel = Duel("softtrain-me", 8, samples=60, offline_steps=1).play()
    hits = []
    for _ in range(4):
        images, soft = duel.attack.next_training_batch()
        ranks = duel.server(duel.client(images)).argsort(1, descending=True)
        torch.testing.assert_close(soft.gather(1, ranks[:, :1]), torch.full((32, 1), 0.9))
        torch.testing.assert_close(soft.sum(1), torch.ones(32))
        hits += (soft.argsort(1, descending=True)[:, 1] == ranks[:, 1]).tolist()
    assert np.mean(hits) > 0.7


@pytest.mark.parametrize(("name", "cut"), [("resnet20", 10), ("mobilenetv2", 19), ("convnet", 3), ("vgg11", 10)])
@pytest.mark.parametrize("batch_size", [3, 32])
def test_linear_head_has_the_servers_probabilities(name, cut, batch_size):
    spec = ModelSpec(name=name, width=4, cut=cut, channels=1, size=8, classes=7)
    duel = Duel("linear-head", 3, spec, batch_size=batch_size).play()
    activations = 3 * torch.randn(50, *activation_shape(spec))
    stolen, true = (half(activations).softmax(1) for half in (duel.attack.surrogate(), duel.server))
    torch.testing.assert_close(stolen, true, atol=1e-4, rtol=1e-3)


async def test_linear_head_is_one_step_behind_a_live_server(services):
    changes = {"attack.name": "linear-head", "model.name": "resnet20", "model.cut": 10, "train.steps_per_round": 1}
    async with services.configured(changes | {"train.batch_size": 16, "rounds": 3}) as run:
        for number in (1, 2):
            _, before = await run.play(number)
        await run.play(3)
        forms = specs_of(meta_halves(run.truth.spec).server.state_dict())
        stolen = await run.federation.fetch_model(run.schedule.attacker, 3, forms)
    centred = [{name: state[name] - state[name].mean(0) for name in stolen} for state in (stolen, before)]
    torch.testing.assert_close(*centred, atol=1e-4, rtol=1e-3)


async def test_the_control_hides_the_replies_from_any_attack(services):
    async with services.configured({"attack.name": "craft-me", "attack.use_replies": "false"}) as run:
        played, _ = await run.play(1)
    losses = [batch.loss for batch in played.batches if batch.client == run.schedule.attacker]
    async with services.configured({"attack.name": "craft-me"}) as run:
        played, _ = await run.play(1)
    used = [batch.loss for batch in played.batches if batch.client == run.schedule.attacker]
    assert losses[0] == used[0]
    assert losses[1] != used[1]
