from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from splitrange.compute import Compute
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.models.halves import build_halves, snapshot
from splitrange.models.spec import ModelSpec
from splitrange.scoring.analyses import DriftMonitor, analyse
from splitrange.scoring.evaluator import Evaluator
from splitrange.scoring.scores import score, score_relabelled
from splitrange.scoring.transfer import climb, try_transfer
from splitrange.settings.schema import TransferSettings

SPEC = ModelSpec(name="mlp", width=16, cut=2, channels=1, size=8, classes=3)


def halves_of(seed):
    with Compute.choose("cpu", "float32").seeded(seed):
        return build_halves(SPEC)


def examiner_of(surrogate_of):
    """Every test image has the label that the target gives it. They are sorted by it, as in many files."""
    pixels = np.random.default_rng(0).integers(0, 256, (300, 8, 8, 1), np.uint8)
    client, server = halves_of(0)
    with torch.no_grad():
        inputs = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 * 4 - 2
        server[0].bias -= server(client(inputs)).mean(0)
        labels = server(client(inputs)).argmax(1).numpy()
    test = Images(pixels, labels).take(labels.argsort())
    evaluator = Evaluator(SPEC, test, PixelStatistics(mean=[0.5], deviation=[0.25]), "cpu")
    evaluator.evaluate(snapshot(client), snapshot(server), surrogate_of(snapshot(server)))
    return evaluator


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_the_best_relabelling_is_the_best_of_all_permutations(pairs):
    predictions, truth = np.array(pairs).T
    scores = [score(np.array(names)[predictions], truth) for names in permutations(range(4))]
    best = score_relabelled(predictions, truth)
    assert best.accuracy == pytest.approx(max(it.accuracy for it in scores))
    assert best.balanced_accuracy == pytest.approx(max(it.balanced_accuracy for it in scores))


@pytest.mark.parametrize(("stride", "steps"), [(0.1, 1), (0.01, 25)])
def test_on_a_linear_model_fgsm_and_pgd_end_in_the_worst_corner(stride, steps):
    model, images = nn.Linear(6, 2), torch.rand(4, 6)
    found = climb(model, images, torch.zeros(4, dtype=torch.int64), (images - 0.1, images + 0.1), stride, steps)
    torch.testing.assert_close(found, images + 0.1 * (model.weight[1] - model.weight[0]).sign())


def test_transfer_is_scored_on_the_target():
    settings = TransferSettings(images=200, steps=5)
    evaluator = examiner_of(lambda target: target)
    exact = try_transfer(evaluator, evaluator.client, settings, seed=0)
    assert (exact.images, exact.fgsm, exact.pgd) == (200, exact.white_box_fgsm, exact.white_box_pgd)
    assert exact.pgd > 3 * exact.noise > 0
    # Its own answers are all wrong from the start, and it points the other way.
    evaluator = examiner_of(lambda target: {name: -it for name, it in target.items()})
    opposite = try_transfer(evaluator, evaluator.client, settings, seed=0)
    assert opposite.white_box_pgd == exact.pgd
    assert opposite.pgd < exact.noise


def test_adapting_batch_norm_mends_a_copy_that_has_only_the_wrong_statistics():
    spec = ModelSpec(width=2, dropout=0, cut=1, channels=1, size=8, classes=3)
    pixels = np.random.default_rng(0).integers(256, size=(200, 8, 8, 1), dtype=np.uint8)
    evaluator = Evaluator(
        spec, Images(pixels, np.arange(200) % 3), PixelStatistics(mean=[0.5], deviation=[0.25]), "cpu"
    )
    with evaluator.compute.seeded(0):
        client, server = map(snapshot, build_halves(spec))
    evaluator.evaluate(client, server, server | {"layer2.1.running_mean": torch.full((4,), 50.0)})
    adapted, activation = (
        evaluator.adapted_surrogate(evaluator.client),
        evaluator.client(next(evaluator.test_batches())[0]),
    )
    torch.testing.assert_close(adapted[0](activation), evaluator.target[0].train()(activation), atol=1e-2, rtol=1e-2)
    assert (adapted.training, evaluator.surrogate[0][1].running_mean.tolist()) == (False, [50] * 4)
    assert examiner_of(lambda target: target).adapted_surrogate(evaluator.client) is None


def test_the_reply_to_a_fixed_query_drifts_only_if_the_model_does():
    evaluator = examiner_of(lambda target: None)
    watch = DriftMonitor(evaluator)
    assert [watch.look().cosine for _ in range(2)] == [None, pytest.approx(1)]
    evaluator.target.load_state_dict(halves_of(1).server.state_dict())
    assert watch.look().cosine < 0.5


def test_one_image_a_class_has_no_variance_within_a_class_and_mixup_hands_its_confidence_over():
    evaluator = examiner_of(lambda target: None)
    images, labels = map(torch.cat, zip(*evaluator.test_batches(), strict=True))
    confidences = evaluator.target(evaluator.client(images)).softmax(1)
    analyses = analyse(evaluator, images[confidences.argmax(0)].expand(6, -1, -1, -1, -1))
    assert analyses.generated.within_class == pytest.approx(0, abs=1e-6)
    activations = evaluator.client(images)
    within = sum(activations[labels == it].var(0, correction=0).sum() * (labels == it).sum() for it in range(3))
    assert analyses.real.within_class == pytest.approx(
        float(within / 300 / activations.var(0, correction=0).sum()), 1e-4
    )
    assert analyses.real.own_class_distance == pytest.approx(1, abs=1e-4)
    mixups = [it.mixup for it in analyses.mixtures if it.mixup is not None]
    assert mixups[0] == pytest.approx(float(confidences.amax(0).mean()), abs=1e-5)
    assert mixups == sorted(mixups, reverse=True)
