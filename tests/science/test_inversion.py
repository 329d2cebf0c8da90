"""The attacker's parts and the scores, against plain autograd and worked cases."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from torch import nn
from torch.nn.functional import cross_entropy

from splitrange.catalogue import MODELS
from splitrange.compute import Compute
from splitrange.data.batches import Standardiser
from splitrange.data.dataset import PixelStatistics
from splitrange.defences.privacy import epsilon
from splitrange.evidence import Evidence, GradientEvidence
from splitrange.inversion.attack import AggregatorKnowledge
from splitrange.inversion.general_replica import GeneralReplica
from splitrange.inversion.inverting_gradients import InvertingGradients
from splitrange.inversion.labels import recover_labels
from splitrange.inversion.misfit import BoundedMisfit
from splitrange.inversion.objectives import NaiveObjective
from splitrange.inversion.replica import Replica
from splitrange.models.halves import build_model
from splitrange.models.spec import ModelSpec
from splitrange.scoring.likeness import likeness, matched
from splitrange.settings.schema import ClientDefenceSettings, InversionSettings


def model_named(name, size=20):
    torch.manual_seed(0)
    spec = ModelSpec(name=name, width=4, cut=MODELS[name].layers, dropout=0, channels=3, size=size, classes=10)
    return spec, build_model(spec)


def gradients(model, images, labels, **options):
    return torch.autograd.grad(cross_entropy(model(images), labels, reduction="sum"), model.parameters(), **options)


def evidence_of(model, images, labels):
    pairs = zip(dict(model.named_parameters()), gradients(model, images, labels), strict=True)
    return Evidence({name: GradientEvidence.at_face_value(gradient) for name, gradient in pairs}, {})


@pytest.mark.parametrize(("batch", "frozen"), [(1, False), (3, False), (2, True)])
@pytest.mark.parametrize(("name", "replica"), [*((name, Replica) for name in MODELS), ("resnet20", GeneralReplica)])
def test_the_replica_gives_each_updates_gradient_and_its_derivative(name, replica, batch, frozen):
    model = model_named(name)[1].double().train(not frozen)
    images, labels = torch.randn(batch, 2, 3, 20, 20).double().requires_grad_(), torch.randint(10, (batch, 2))
    candidate = replica(model, frozen).run(
        images, lambda outputs: cross_entropy(outputs.flatten(0, 1), labels.flatten(), reduction="sum")
    )
    for layer in model.modules():
        layer.momentum = 1
    plain = [gradients(model, images[:, it], labels[:, it], create_graph=True) for it in range(2)]
    plain = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in plain])
    torch.testing.assert_close(candidate.gradient, plain, rtol=1e-5, atol=1e-7 * plain.abs().max().item())
    pull = torch.randn_like(plain)
    ours, theirs = (torch.autograd.grad((it * pull).sum(), images)[0] for it in (candidate.gradient, plain))
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-7 * theirs.abs().max().item())
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules())
    assert bool(candidate.statistics) == (has_batch_norm and not frozen)
    for buffer, statistic in candidate.statistics.items():
        torch.testing.assert_close(statistic[1], model.get_buffer(buffer))


def test_soft_gates_change_the_derivative_but_not_the_gradient():
    replica, images, results = Replica(model_named("convnet")[1], False), torch.randn(1, 2, 3, 20, 20), []
    for softness in (0, 0.5):
        replica.soften_gates(softness)
        gradient = replica.run(images.requires_grad_(), lambda outputs: outputs[..., 0].sum()).gradient
        results.append((gradient, *torch.autograd.grad(gradient.square().sum(), images)))
    torch.testing.assert_close(results[0][0], results[1][0])
    assert not torch.allclose(results[0][1], results[1][1], rtol=0.1)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=4), st.booleans())
def test_labels_are_read_off_an_untrained_classifier(labels, bias_is_hidden):
    model = model_named("resnet20")[1]
    evidence = evidence_of(model, torch.randn(len(labels), 3, 20, 20), torch.tensor(labels))
    if bias_is_hidden:
        evidence.gradients["layer11.2.bias"].forget(torch.tensor(True))
    assert sorted(recover_labels(evidence, len(labels)).tolist()) == sorted(labels)


@pytest.mark.parametrize("scale", [1e-3, 1, 50])
def test_the_true_gradient_fits_at_any_scale_and_a_broken_bound_does_not(scale):
    true = torch.tensor([5, -7, 1, -2, 0.1, 9])
    reading = GradientEvidence.at_face_value(true)
    for places, bounds in [([0, 1], {"at_least": 2}), ([4], {"at_most": 0.5}), ([5], {})]:
        reading.forget(torch.zeros(6, dtype=torch.bool).index_fill(0, torch.tensor(places), True), **bounds)

    def settled(candidate):
        misfit = BoundedMisfit([Evidence({"weight": reading}, {})])
        return [misfit(scale * torch.tensor([candidate])).item() for _ in range(60)][-1]

    assert settled(true.tolist()) < 1e-4
    assert settled([-3, 30, 1, -2, -0.4, 0]) < 1e-4
    assert min(settled([1, -7, 1, -2, 0.1, 9]), settled([5, -7, 1, -2, 1, 9]), settled([5, -7, -1, -2, 0, 9])) > 0.01


def test_restarts_keep_for_each_update_the_search_with_the_lowest_objective():
    (spec, model), cpu = model_named("convnet", 8), Compute.choose("cpu", "float32")
    evidence = [evidence_of(model, torch.randn(1, 3, 8, 8), torch.tensor([label])) for label in range(6)]
    standardiser = Standardiser(PixelStatistics(mean=(0.5,) * 3, deviation=(0.2,) * 3), cpu.device)
    knowledge = AggregatorKnowledge(spec, model, standardiser, torch.zeros(3, 8, 8), cpu)

    def objectives(restarts):
        options = InversionSettings(iterations=10, restarts=restarts)
        found = InvertingGradients(options, knowledge, adaptive=False, seed=1).reconstruct(evidence, lambda share: None)
        images = found.images.transpose(0, 1).requires_grad_()
        candidate = Replica(model, False).run(images, lambda out: cross_entropy(out[0], torch.arange(6)))
        return NaiveObjective(evidence, options.naive_tv)(images, candidate)

    once, best = objectives(1), objectives(4)
    assert (best <= once + 1e-6).all()
    assert (best < once - 1e-4).any()


def test_the_scores_of_worked_cases():
    grey = np.full((3, 8, 8, 1), 100, np.uint8)
    scores = likeness(grey, grey + np.array([0, 51, 153], np.uint8).reshape(3, 1, 1, 1))
    assert scores.mse == pytest.approx([0, 0.04, 0.36])
    assert scores.psnr == pytest.approx([100, 13.9794, 4.4370], abs=1e-4)
    assert scores.ssim == pytest.approx([1, *(2 * 100 * it / (100**2 + it**2) for it in (151, 253))], abs=1e-3)


@given(st.permutations(range(5)))
def test_a_batch_is_matched_whatever_its_order(order):
    originals = np.random.default_rng(0).integers(0, 200, (5, 8, 8, 3), np.uint8)
    np.testing.assert_array_equal(matched(originals, (originals + 9)[list(order)]), originals + 9)


@pytest.mark.parametrize(("noise", "uploads"), [(1, 1), (4, 20), (30, 3)])
def test_epsilon_solves_the_gaussian_mechanisms_own_equation(noise, uploads):
    """Balle and Wang (2018), theorem 8, for updates that can lie two clips apart in each upload."""
    found, distance = epsilon(ClientDefenceSettings(dp_noise=noise), uploads), 2 * uploads**0.5 / noise
    delta = norm.cdf(distance / 2 - found / distance) - np.exp(found) * norm.cdf(-distance / 2 - found / distance)
    assert delta == pytest.approx(1e-5, rel=1e-3)


@pytest.mark.parametrize("adaptive", [False, True])
def test_updates_shared_among_threads_give_the_images_that_one_thread_finds(adaptive):
    spec, model = model_named("convnet", size=8)
    evidence = [evidence_of(model, torch.randn(2, 3, 8, 8), torch.tensor([label, 9])) for label in range(3)]
    standardiser = Standardiser(PixelStatistics(mean=[0.5] * 3, deviation=[0.2] * 3), torch.device("cpu"))
    knowledge = AggregatorKnowledge(spec, model, standardiser, torch.zeros(3, 8, 8), Compute.choose("cpu", "float32"))
    options = InversionSettings(iterations=3, batch_size=2, restarts=2)
    attack = InvertingGradients(options, knowledge, adaptive=adaptive, seed=1)
    alone = attack.reconstruct(evidence, lambda share: None)
    torch.set_num_threads(2)
    try:
        shared = attack.reconstruct(evidence, lambda share: None)
    finally:
        torch.set_num_threads(1)
    torch.testing.assert_close(shared, alone, atol=1e-3, rtol=0)
