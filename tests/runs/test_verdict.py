"""A run's outcomes and words, on made-up scores."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from splitrange.scoring.scores import Score
from splitrange.settings.loading import validate
from splitrange_orchestrator.evaluation.leak_scores import Comparison, inversion_result, leak_of
from splitrange_orchestrator.results.records import DataResult, ExtractionResult, Leak, Result, TheftConditions
from splitrange_orchestrator.verdicts.leak_outcome import LeakLimits, attack_doubts, judge_leak, worst_attacker
from splitrange_orchestrator.verdicts.leak_text import describe_leak
from splitrange_orchestrator.verdicts.text import verdict
from splitrange_orchestrator.verdicts.theft_outcome import judge_theft, stronger_thief, thief_of


def made_up(
    *,
    target=0.85,
    stolen=0.2,
    named=None,
    own_images=0.66,
    alone=0.65,
    control=0.8,
    commonest_answer=0.3,
    counts=(200,) * 10,
    is_linear=False,
    lacks_public_weights=False,
    keys=None,
):
    """A data-free `mimic` that `local-heads` holds off, beside a thief with 50 images."""
    chosen = validate({"attack.name": "mimic", "defence.client": "local-heads"} | (keys or {}))[0]
    data = DataResult.model_construct(test_samples=sum(counts), test_counts=list(counts))
    data.classes, data.test_classes = [f"class {it}" for it in range(len(counts))], sum(map(bool, counts))
    data.commonest_class_share = max(counts) / sum(counts)
    result, name = Result(data=data, target=Score(target, target)), chosen.attack.name
    means = {} if own_images is None else {50: {"train-me": own_images, "alone": alone}}
    if stolen is not None:
        scores = {
            "accuracy": named or stolen,
            "balanced_accuracy": named or stolen,
            "relabelled": Score(stolen, stolen),
        }
        result.extraction = ExtractionResult(
            attack=name, fidelity=0.5, queries=100, commonest_answer=commonest_answer, **scores
        )
        means[0] = {name: stolen}
    conditions = TheftConditions(
        lacks_public_weights=lacks_public_weights, stronger=stronger_thief(chosen, has_linear_server_half=is_linear)
    )
    if control is not None:
        conditions.control, conditions.control_target = thief_of(0, {name: control}, 0.85, counts), 0.85
    result.theft = judge_theft(chosen, result, means, conditions)
    return result.theft, verdict(chosen, result, [])


UNDEFENDED = {"attack.name": "emgan", "defence.client": "none"}


@pytest.mark.parametrize(
    ("scores", "outcome", "headline"),
    [
        ({}, "held", "The defence held against mimic"),
        (
            {"stolen": 0.692, "own_images": 0.786},
            "stolen",
            "50 images gets 78.6% accuracy, and one with no images 69.2%",
        ),
        ({"own_images": 0.786}, "stolen", "a client with 50 images gets 78.6% accuracy, against"),
        ({"stolen": 0.492, "named": 0.13}, "stolen", "a client with no images gets 49.2%"),
        ({"target": 0.231, "stolen": 0.176}, "stolen", "gets 17.6% accuracy, against the real model's 23.1%"),
        ({"target": 0.231, "stolen": 0.11}, "inconclusive", "nothing to steal, as 50 images alone give 65.0%"),
        ({"target": 0.11, "stolen": 0.1}, "inconclusive", "not clearly better than a guess"),
        ({"target": 0.3, "stolen": 0.1, "counts": (1,) * 10}, "inconclusive", "not clearly better than a guess"),
        ({"target": 0.5, "stolen": 0.5, "counts": (1900, 100)}, "inconclusive", "50.0% balanced accuracy"),
        ({"stolen": 0.1, "commonest_answer": 1}, "inconclusive", "the attack broke down"),
        ({"stolen": 0.46}, "inconclusive", "too near to half"),
        ({"control": None}, "inconclusive", "not played with no defence"),
        ({"control": 0.3}, "inconclusive", "fails with no defence too, where it gets 30.0%"),
        ({"lacks_public_weights": True}, "inconclusive", "or to unavailable if none exist"),
        ({"keys": {"attack.name": "emgan"}}, "inconclusive", "not the strongest"),
        ({"keys": {"defence.client": "l1"}}, "inconclusive", "not the strongest"),
        ({"keys": {"attack.use_replies": False}}, "inconclusive", "threw every reply away"),
        ({"keys": {"defence.client": "none", "attack.floor_samples": 0}}, "inconclusive", "nothing defended"),
        ({"stolen": None}, "inconclusive", "never drawn"),
        ({"stolen": None, "keys": {"attack.name": "none"}}, "inconclusive", "no attack sent queries"),
    ],
)
def test_the_headline_claims_no_more_than_the_scores_show(scores, outcome, headline):
    theft, lines = made_up(**scores)
    assert theft.outcome == outcome
    assert headline in lines[0]
    assert "safe" not in " ".join(lines)


def test_theft_holds_the_larger_share_and_the_verdict_gives_both():
    theft, lines = made_up(stolen=0.25, own_images=0.8)
    assert (theft.by, theft.alone, theft.share) == ("train-me", 0.65, pytest.approx(0.75))
    assert "Without taking part it gets 65.0%, so it took 75%" in lines[1]
    assert "Guessing gets 10.0%, so it took 20%" in lines[2]


def test_a_defence_that_held_says_against_whom():
    assert "a client with 50 images got at most" in made_up()[1][0]
    _, lines = made_up(own_images=None, keys={"attack.floor_samples": 0})
    assert "a client with no images got at most" in lines[0]
    assert "can steal far more, and was not tried" in " ".join(lines)


def test_a_class_with_no_test_image_is_named_and_the_headline_counts_it_out():
    _, lines = made_up(counts=(200, 200, 0, 200), stolen=0.8)
    assert "accuracy on 3 of its 4 classes" in lines[0]
    assert "with no test image: class 2." in " ".join(lines)


def test_a_thief_that_gets_what_it_would_alone_has_stolen_nothing():
    assert made_up(own_images=0.651, alone=0.654)[0].thieves[0].share == 0


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"keys": UNDEFENDED}, "--set attack.name=emgan-plus --set attack.samples=50."),
        ({"keys": UNDEFENDED, "is_linear": True}, "--set attack.name=linear-head."),
        ({"keys": UNDEFENDED | {"defence.reply": "peer-check"}, "is_linear": True}, "--set attack.name=mimic --set"),
    ],
)
def test_the_verdict_names_the_strongest_attack_at_that_cut(changes, advice):
    assert advice in " ".join(made_up(**changes)[1])


SHARES = st.floats(0.05, 1)
FIXED = {"target": SHARES, "alone": SHARES, "control": st.none() | SHARES, "commonest_answer": SHARES}
FIXED |= {"counts": st.lists(st.integers(1, 500), min_size=2, max_size=10), "lacks_public_weights": st.booleans()}


@settings(max_examples=400)
@given(st.fixed_dictionaries({}, optional=FIXED), *[st.lists(SHARES, min_size=2, max_size=2).map(sorted)] * 2)
def test_a_higher_score_never_undoes_a_theft_and_none_is_held_without_a_control(fixed, stolen, own_images):
    before, after = (made_up(**fixed, stolen=a, own_images=b)[0] for a, b in zip(stolen, own_images, strict=True))
    kindness = ["stolen", "inconclusive", "held"].index
    assert kindness(after.outcome) <= kindness(before.outcome)
    if before.outcome == "held":
        guessing = 1 / len(fixed.get("counts", range(10)))
        assert fixed.get("control", 0.8) >= (guessing + 0.85) / 2 - 1e-9


def leak(gains, chance=0):
    figures = {"psnr": 12, "ssim": 0, "mse": 0, "each_psnr": [12 + it for it in gains], "labels": 0, "chance": chance}
    return Leak(**figures, leaked=sum(it >= 3 for it in gains), psnr_gains=gains, ssim_gains=[0] * len(gains))


def probed(single, average, control, chance=0):
    attackers = {"naive": leak([0] * len(single)), "adaptive": leak(single, chance), "average": leak(average, chance)}
    undefended = None if control is None else leak([9] * control + [0] * (8 - control))
    options = validate({})[0].inversion
    return inversion_result(options, attackers, floor=leak([0]), undefended=undefended, of="update", contributors=4)


def test_where_nothing_leaked_the_headline_is_the_attacker_whose_pictures_are_recognised():
    faint = leak([-1] * 4).model_copy(update={"recognised": 3})
    assert worst_attacker({"naive": leak([0] * 4), "average": faint}) == "average"
    assert worst_attacker({"naive": leak([9] * 4), "average": faint}) == "naive"


NONE, ONE = [0] * 32, [4] + [0] * 31


@pytest.mark.parametrize(
    ("controls", "outcome"),
    [({"span": 9}, "inconclusive"), ({"span": 9, "ig": 0}, "inconclusive"), ({"span": 0, "ig": 9}, "held")],
)
def test_the_span_attacks_control_does_not_show_that_a_defence_held(controls, outcome):
    inversion = probed(NONE, NONE, 8)
    inversion.attacks = {name: inversion.attackers | {"undefended": leak([it] * 8)} for name, it in controls.items()}
    assert judge_leak(inversion)[0] == outcome


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ((NONE, NONE, 4), "got no image from"),
        ((NONE, NONE, 3), "Inconclusive"),
        ((ONE, NONE, 4), "From single updates, the aggregator rebuilt 1 of 32"),
        ((ONE, NONE, 3), "no sign of a small leak"),
        (([2] * 32, ONE, 4), "From the decrypted average of 4 updates, the aggregator rebuilt 1 of 32"),
        ((ONE, NONE, 4, 0.04), "no more than chance gives"),
        (([4] * 9 + [0] * 23, NONE, 4, 0.2), "rebuilt 9 of 32 images (chance gives 6.4)"),
        (([20] + [0] * 31, NONE, 4, 0.04), "rebuilt 1 of 32"),
    ],
)
def test_a_low_figure_counts_only_if_the_attack_works_undefended(figures, words):
    text = " ".join(describe_leak(validate({})[0], probed(*figures)))
    assert words in text
    assert ("small leak" in text) == ("small leak" in words)


@pytest.mark.parametrize(
    ("contrast", "noise", "outcome"), [(0.1, 0, "inconclusive"), (1, 60, "inconclusive"), (0, 0, "held")]
)
def test_a_faint_picture_or_one_of_a_noisy_image_has_not_held(contrast, noise, outcome):
    random = np.random.default_rng(0)
    contents = random.normal(0, 12, (33, 16, 4, 4, 1)).repeat(4, 2).repeat(4, 3)
    originals, *strangers = 128 + contents + random.normal(0, noise, contents.shape)
    guesses = np.full_like(originals, 128)
    pictures = guesses + contrast * contents[0] + random.normal(0, 1, guesses.shape)
    found = leak_of(Comparison(originals, pictures, guesses), (Comparison(it, pictures, guesses) for it in strangers))
    inversion = probed(NONE, NONE, 8)
    inversion.attackers["adaptive"] = found
    assert (found.leaked, judge_leak(inversion)[0]) == (0, outcome)
    assert not list(attack_doubts(inversion, LeakLimits(share=1)))


GAINS = st.lists(st.tuples(st.floats(-3, 4), st.sampled_from([0, 0, 0.5, 8])), min_size=1, max_size=12)


@settings(max_examples=400)
@given(GAINS, GAINS, st.none() | st.integers(0, 8), st.floats(0, 0.5))
def test_a_nearer_image_never_undoes_a_leak_and_none_is_held_without_a_control(single, average, control, chance):
    before, after = (
        probed(*([gain + raised * more for gain, more in it] for it in (single, average)), control, chance).outcome
        for raised in (0, 1)
    )
    assert before != "leaked" or after == "leaked"
    assert "held" not in (before, after) or control >= 4
