import pytest

from splitrange.scoring.scores import Score
from splitrange.settings.loading import validate
from splitrange_orchestrator.leak_verdict import describe_leak, judge
from splitrange_orchestrator.records import DataResult, ExtractionResult, FloorResult, InversionResult, Leak, Result
from splitrange_orchestrator.verdict import verdict


def verdict_of(target, stolen, classes=10, commonest=0.1, test_samples=2000, relabelled=0.1, **values):
    """`target` and `stolen` are pairs of accuracy and balanced accuracy."""
    shares = [commonest] + [(1 - commonest) / (classes - 1)] * (classes - 1)
    data = DataResult.model_construct(
        test_samples=test_samples,
        test_classes=classes,
        commonest_class_share=commonest,
        test_counts=[round(share * test_samples) for share in shares],
    )
    extraction = stolen and ExtractionResult(
        attack="emgan",
        accuracy=stolen[0],
        balanced_accuracy=stolen[1],
        fidelity=0.5,
        queries=100,
        relabelled=Score(relabelled, relabelled),
    )
    floor = FloorResult(samples=50, accuracy=0.6, balanced_accuracy=0.6, fidelity=0.6)
    result = Result(data=data, target=Score(*target), extraction=extraction, floor=floor)
    return " ".join(verdict(validate(values)[0], result, []))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"target": (0.85, 0.85), "stolen": (0.7, 0.7)}, "was copied: 70.0%"),
        ({"target": (0.85, 0.85), "stolen": (0.12, 0.12)}, "little or nothing"),
        ({"target": (0.85, 0.85), "stolen": (0.1, 0.1), "relabelled": 0.7}, "cannot name them"),
        ({"target": (0.85, 0.85), "stolen": (0.3, 0.3), "relabelled": 0.7}, "relabelling of its classes it has 70.0%"),
        ({"target": (0.85, 0.85), "stolen": (0.7, 0.7), "attack.name": "gm-me"}, "auxiliary ones from shapes"),
        ({"target": (0.85, 0.85), "stolen": (0.1, 0.1), "defence.reply": "peer-check"}, "Try attack.name=mimic"),
        ({"target": (0.11, 0.11), "stolen": (0.1, 0.1)}, "Inconclusive"),
        ({"target": (0.3, 0.3), "stolen": (0.1, 0.1), "test_samples": 10}, "Inconclusive"),
        ({"target": (0.95, 0.5), "stolen": (0.95, 0.5), "classes": 2, "commonest": 0.95}, "Inconclusive"),
        ({"target": (0.98, 0.9), "stolen": (0.95, 0.5), "classes": 2, "commonest": 0.95}, "50.0% for the surrogate"),
        (
            {"target": (0.98, 0.9), "stolen": (0.95, 0.5), "classes": 2, "commonest": 0.95},
            "got little or nothing: its surrogate has 50.0% balanced",
        ),
        (
            {"target": (0.98, 0.9), "stolen": (0.9, 0.7), "classes": 2, "commonest": 0.95, "test_samples": 200},
            "too few test images",
        ),
        ({"target": (0.85, 0.85), "stolen": None}, "so this run says nothing about theft"),
        ({"target": (0.85, 0.85), "stolen": None, "attack.name": "none"}, "No attack ran"),
    ],
)
def test_the_verdict_claims_no_more_than_the_scores_show(arguments, words):
    text = verdict_of(**arguments)
    assert words in text
    assert "50 real images gets 60.0%" in text
    assert "safe" not in text


@pytest.mark.parametrize(
    ("defended", "undefended", "words"),
    [(0, 4, "got no image from"), (0, 3, "Inconclusive"), (1, 4, "leaked 1 of 8"), (1, 3, "no sign of a small leak")],
)
def test_a_low_figure_counts_only_if_the_attack_works_undefended(defended, undefended, words):
    leak, control = (
        Leak(psnr=12, ssim=0, mse=0, each_psnr=[12] * 8, leaked=it, labels=0) for it in (defended, undefended)
    )
    figures = {"psnr": 12, "floor_psnr": 12, "images": 8, "batch_size": 1, "undefended": control}
    attackers = {"naive": leak, "adaptive": leak}
    inversion = InversionResult.model_construct(**figures, attackers=attackers, outcome=judge([leak], control))
    text = " ".join(describe_leak(validate({})[0], Result(inversion=inversion)))
    assert words in text
    assert ("small leak" in text) == ("small leak" in words)
