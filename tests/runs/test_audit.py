"""`splitrange audit`: its judgements on given figures, and the command on real runs."""

import json
import signal
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from command import read_result, splitrange, started, wait_until
from live import assignments
from splitrange.scoring.scores import Score
from splitrange.settings.loading import validate
from splitrange_orchestrator.audit.judging import judge
from splitrange_orchestrator.audit.options import Options
from splitrange_orchestrator.audit.records import (
    OUT_OF_TIME,
    OUTCOMES,
    Audit,
    Candidate,
    CutFinding,
    Limits,
    Reconstruction,
    Theft,
    ThreatFinding,
)
from splitrange_orchestrator.audit.search import harmless_budgets
from splitrange_orchestrator.audit.trials import Trials
from splitrange_orchestrator.audit.verdict import verdict
from splitrange_orchestrator.experiment.prepare import experiment_of, read_and_check
from splitrange_orchestrator.experiment.request import read_request
from splitrange_orchestrator.results.records import DataResult, TheftAfter


def made_up(
    *,
    gain=1,
    ssim=0,
    leaked=0,
    chance=0,
    doubt="",
    control=15,
    stolen=0.5,
    with_images=0.65,
    own_images=0.65,
    alone=0.6,
    collapsed=False,
    undefended=0.9,
    control_attack="mimic",
    kept=0.9,
    target=0.9,
    rare=1000,
    shallow=False,
    limit=None,
    lacks_public_weights=False,
    hurried=False,
    fresh=({}, {}),
    threats=("data", "model"),
):
    """Two classes at 95 to 5, and one cut with and without `local-heads`. `fresh` has each other seed's changes."""

    cost = {"work": 0.9, "sample_bytes": 64}

    def leak(psnr_gain, ssim_gain=0, leaked=0):
        figures = {"psnr_gain": psnr_gain, "ssim_gain": ssim_gain, "leaked": leaked, "chance": chance}
        return Reconstruction(run="", psnr=20, mse=0.01, images=128, still_gaining=0, doubt=doubt, **figures)

    def theft(attack, samples, stolen, **more):
        figures = {"stolen": stolen, "alone": alone if samples else 0.5, "target": target}
        return Theft(attack=attack, run="", samples=samples, why_not=OUT_OF_TIME * (stolen is None), **figures, **more)

    def candidate(defences, thefts, accuracy, leaked=leaked, seed=0):
        found = {"reconstruction": leak(gain, ssim, leaked), "thefts": thefts, "target": Score(0.97, accuracy)}
        return Candidate(cut=5, layers=5, defences=defences, seed=seed, baseline=Score(0.97, target), **found, **cost)

    def defended(seed=0, stolen=stolen, kept=kept, leaked=leaked):
        thefts = [theft("mimic", 0, stolen, has_collapsed=collapsed), theft("mimic", 50, with_images)]
        return candidate(["local-heads"], [*thefts, theft("train-me", 50, own_images)], kept, leaked, seed)

    limits = Limits(psnr_gain=3, ssim_gain=0.2, stolen=limit, accuracy_loss=0.02, is_halfway=limit is None, seeds=3)
    audit = Audit(
        limits=limits,
        target=Score(0.97, target),
        lacks_public_weights=lacks_public_weights,
        has_hurried_thieves=hurried,
    )
    audit.threats = {threat: ThreatFinding() for threat in threats}
    audit.data = DataResult.model_construct(classes=["common", "rare"], test_classes=2, test_counts=[19 * rare, rare])
    audit.cuts = [CutFinding(cut=1, layers=1, is_counted=True, shape=(1,), work=0.1, reconstruction=leak(control))]
    audit.cuts.append(CutFinding(cut=5, layers=5, is_counted=True, shape=(1,), work=0.9))
    thefts = [theft("emgan-plus", 0, target), theft(control_attack, 50, undefended)]
    audit.candidates = [candidate([], thefts, target), defended()]
    audit.candidates[1].confirmations = [defended(seed, **changes) for seed, changes in enumerate(fresh, 1)]
    if shallow:
        audit.candidates.append(candidate([], [theft("emgan-plus", 0, 0.55)], target))
        audit.candidates[-1].cut, audit.candidates[-1].reconstruction = 1, leak(control)
    judge(audit)
    return audit


@pytest.mark.parametrize(
    ("figures", "outcome", "words"),
    [
        ({}, "meets", "One setting does both: cut after layer 5 with local-heads"),
        ({}, "meets", "Can a client steal the model? Yes. A client with no images got 90.0% accuracy"),
        ({}, "meets", "(recommended-model.toml). That held on 3 seeds. It costs no accuracy."),
        ({"fresh": ({"kept": 0.885}, {})}, "meets", "It costs up to 1.5 points"),
        ({"gain": 4, "threats": ["model"]}, "meets", "Not asked: Can the server see the inputs?"),
        ({}, "meets", "does 90% of the model's work"),
        ({"limit": 0.85}, "meets", "by your own limits on theft"),
        ({"leaked": 4, "chance": 0.02}, "meets", "rebuilds 4 of 128 images (chance gives 2.6)"),
        ({"stolen": 0.72}, "fails", "mimic gets 72.0% balanced accuracy (limit 70.0%)"),
        ({"own_images": 0.8}, "fails", "train-me with 50 images gets 80.0% balanced accuracy (limit 75.0%)"),
        ({"own_images": 0.569, "with_images": 0.3, "stolen": 0.3, "limit": 0.375}, "fails", "gets 56.9%"),
        ({"stolen": 0.78, "own_images": 0.8}, "fails", "(limit 70.0%), and train-me with 50 images gets 80.0%"),
        ({"gain": 3.1}, "fails", "beats a guess by 3.1 dB"),
        ({"gain": 1.5, "leaked": 37, "chance": 0.05}, "fails", "rebuilds 37 of 128 images"),
        ({"leaked": 1}, "fails", "rebuilds 1 of 128 images"),
        ({"gain": 4, "stolen": 0.75, "shallow": True}, "fails", "measured is to cut after layer 5 with local-heads"),
        ({"limit": 0}, "fails", "measured is to cut after layer 5 with local-heads"),
        ({"ssim": 0.3}, "fails", "0.30 in SSIM"),
        ({"kept": 0.87}, "fails", "gives up 3.0 points"),
        ({"fresh": ({}, {"stolen": 0.72})}, "fails", "on seed 2, mimic gets 72.0%"),
        ({"fresh": ({"kept": 0.87},)}, "fails", "on seed 1, it gives up 3.0 points"),
        ({"fresh": ({"leaked": 9},)}, "fails", "on seed 1, the decoder rebuilds 9"),
        ({"fresh": ({},)}, "inconclusive", "not confirmed on other seeds"),
        ({"stolen": None}, "inconclusive", "mimic has no result, as the time ran out"),
        ({"undefended": 0.7}, "inconclusive", "not seen to work even with no defence"),
        ({"control_attack": "emgan-plus"}, "inconclusive", "not seen to work even with no defence"),
        ({"undefended": None}, "inconclusive", "No setting was shown to stop both"),
        ({"collapsed": True}, "inconclusive", "the attack broke down"),
        ({"lacks_public_weights": True}, "inconclusive", "no public weights"),
        ({"hurried": True}, "inconclusive", "fewer steps than usual"),
        ({"alone": 0.9}, "inconclusive", "gets 90.0% on its own"),
        ({"stolen": 0.69}, "inconclusive", "too near its limit"),
        ({"rare": 2}, "inconclusive", "too few test images"),
        ({"target": 0.51, "kept": 0.51}, "inconclusive", "learned too little"),
        ({"target": 0.51, "kept": 0.51, "limit": 1}, "inconclusive", "not clearly better than a guess"),
        ({"control": 2}, "inconclusive", "even at the first cut"),
        ({"doubt": "it was short of images"}, "inconclusive", "short of images"),
    ],
)
def test_a_limit_is_met_only_if_an_attack_that_works_stayed_clearly_within_it(figures, outcome, words):
    audit = made_up(**figures)
    reasons = [it.reason for it in audit.candidates[1].judgements.values()]
    text = " ".join([*verdict(audit, validate({})[0]), *reasons])
    assert audit.outcome == outcome
    assert words in text
    assert "safe" not in text


def test_each_threat_has_its_own_answer_and_cure():
    audit = made_up(gain=4)
    assert {name: (it.as_given, it.outcome, it.recommended) for name, it in audit.threats.items()} == {
        "data": ("fails", "fails", None),
        "model": ("fails", "meets", "recommended-model.toml"),
    }
    assert (audit.outcome, "With it, the server can see the inputs" in " ".join(verdict(audit, validate({})[0]))) == (
        "fails",
        True,
    )


@pytest.mark.parametrize("second", [0.66, 0.75])
def test_an_answer_quotes_the_worst_seed(second):
    audit = made_up(fresh=({"stolen": second}, {}))
    audit.candidates.reverse()  # so that the defended one is the user's own
    judge(audit)
    assert f"no images got {second:.1%}" in " ".join(verdict(audit, validate({})[0]))


def test_a_setting_that_lacks_a_figure_is_never_the_nearest():
    audit = made_up(stolen=None)
    assert (audit.outcome, audit.recommended.defences) == ("inconclusive", [])
    audit.candidates[0].reconstruction = None
    judge(audit)
    assert audit.recommended is None
    assert "nearest" not in " ".join(verdict(audit, validate({})[0]))


SHARES = st.floats(0.4, 1)
ATTACKS = {"stolen": SHARES, "with_images": SHARES, "own_images": SHARES}
ATTACKS |= {"gain": st.floats(0, 5), "ssim": st.floats(0, 0.3), "leaked": st.integers(0, 20)}
FIXED = {"target": SHARES, "alone": SHARES, "undefended": st.none() | SHARES, "control": st.floats(0, 6)}
FIXED |= {"limit": st.none() | st.floats(0.4, 0.99), "chance": st.floats(0, 0.2), "collapsed": st.booleans()}
FIXED |= {"rare": st.integers(1, 2000), "control_attack": st.sampled_from(["mimic", "emgan-plus"])}


@settings(max_examples=400)
@given(*(st.fixed_dictionaries({}, optional=it) for it in (FIXED, ATTACKS)), st.fixed_dictionaries(ATTACKS))
def test_a_higher_score_never_lifts_a_failure_and_nothing_meets_without_a_control(fixed, scores, others):
    usual = made_up.__kwdefaults__
    raised = {name: max(it, scores.get(name, usual[name])) for name, it in others.items()}
    before, after = (made_up(**fixed, **it).candidates[1] for it in (scores, raised))
    for name, judgement in before.judgements.items():
        assert OUTCOMES.index(after.judgements[name].outcome) >= OUTCOMES.index(judgement.outcome)
    if before.outcome == "meets":
        known = usual | fixed
        halfway = (known["alone"] + known["target"]) / 2
        assert (known["control"] >= 3, known["control_attack"]) == (True, "mimic")
        assert known["undefended"] >= min(halfway, known["limit"] or 1)


def test_the_trials_keep_the_users_own_defence_and_switch_it_off_for_the_others():
    own = "examples/noisy_replies.py:NoisyReplies"
    keys = [f"defence.reply={own}", "defence.reply_noise=2", "defence.client=l1", "audit.cuts=layer4,10"]
    reading = read_and_check(read_request("demo", keys), [], runs_here=True)
    experiment = experiment_of("demo", reading)
    options = Options(experiment, trials := Trials(experiment, reading.settings))
    assert ([cut.cut for cut in options.cuts], [cut.cut for cut in options.allowed_cuts]) == ([1, 4, 6, 10], [4, 6, 10])
    choices = [], options.own_defences, *([it] for it in options.defences["model"])
    none, mine, heads, peers = (options.candidate(options.cuts[-1], it, {}, 0) for it in choices)
    assert [[theft.name for theft in it.thefts] for it in (none, heads)] == [
        ["train-me with 50 images", "linear-head", "emgan-plus", "emgan-plus with 50 images"],
        ["train-me with 50 images", "mimic", "mimic with 50 images"],
    ]
    costs = [options.candidate(options.own_cut, [it], {}, 0) for it in options.defences["data"]]
    assert [(it.sample_bytes, it.work > options.own_cut.work) for it in costs[::2]] == [
        (512 // 4 + 8, False),
        (2, True),
    ]
    stacked = options.candidate(options.own_cut, ["local-heads", "quantise", "bottleneck"], {}, 0)
    assert options.defences_to_train(stacked) == ["local-heads", "bottleneck"]
    mimic = Theft(attack="mimic", run="")
    assert [trials.leaves_target_alone(it, mimic) for it in (none, mine, heads, peers)] == [False, False, True, False]
    defences = [trials.attacking(it, mimic, None, None).defence for it in (none, mine, heads, peers)]
    assert [(it.reply.rpartition(":")[2], it.client, it.model_extra) for it in defences] == [
        ("none", (), {}),
        ("NoisyReplies", ("l1",), {"reply_noise": 2}),
        ("none", ("local-heads",), {}),
        ("peer-check", (), {}),
    ]


def audit_arguments(out, changes):
    tiny = {"model.name": "convnet", "model.cut": 1, "audit.cuts": 1, "audit.defences": "none"} | changes
    return ["audit", "--out", out, *(word for it in assignments(tiny) for word in ("--set", it))]


@pytest.fixture
def stripy(tmp_path, stripes):
    np.savez(data := tmp_path / "stripes.npz", **stripes, classes=["<b>x", "=1+1", "$y$"])
    keys = {"data.source": data, "data.train_samples": 60, "data.test_samples": 30, "train.steps_per_round": 12}
    decoder = {"inversion.decoder_steps": 30, "inversion.decoder_width": 8, "inversion.decoder_search_steps": 120}
    return keys | decoder | {"attack.gm_offline_steps": 2, "audit.seeds": 2}


def read_audit(out):
    return json.loads((out / "audit.json").read_text("utf-8"))


@pytest.mark.slow
def test_an_audit_recommends_settings_that_run(services, tmp_path, stripy):
    loose = {"audit.max_psnr_gain": 100, "audit.max_ssim_gain": 2, "audit.max_stolen": 1, "audit.jobs": 1}
    command = splitrange(*audit_arguments(out := tmp_path / "audit", stripy | loose))
    audit = read_audit(out)
    assert (command.status, command.err, audit["outcome"], audit["runs"]) == (0, "", "meets", 3)
    assert [(it["as_given"], it["cure"]) for it in audit["threats"].values()] == [("meets", 0)] * 2
    (again,) = audit["recommended"]["confirmations"]
    assert (again["seed"], again["outcome"]) == (1, "meets")
    assert "seed = 1" in (out / "runs" / again["reconstruction"]["run"] / "settings.toml").read_text("utf-8")
    page = (out / "report.html").read_text("utf-8")
    assert all(words in page for words in ("&lt;b&gt;x", "<svg", "sees every label", "not the activations"))
    assert "<b>x" not in page
    (out / "report.html").unlink()
    assert splitrange("report", out).status == 0
    assert page.count("<img") == (out / "report.html").read_text("utf-8").count("<img") > 0
    assert tomllib.loads((out / "recommended.toml").read_text("utf-8"))["encryption"]["fraction"] == 1
    services.command("run", out / "recommended-data.toml", "--out", tmp_path / "again")
    assert read_result(tmp_path / "again")["target"] == audit["target"]


@pytest.mark.slow
def test_an_audit_of_inference_finds_a_cure_and_goes_on_after_a_stop(services, tmp_path):
    model = {"model.name": "convnet", "model.width": 8, "model.cut": 2, "train.batch_size": 32}
    model |= {
        "data.train_samples": 3000,
        "data.test_samples": 1000,
        "inversion.decoder_steps": 200,
        "inversion.decoder_width": 8,
    }
    services.run(tmp_path / "model", model | {"attack.name": "none", "train.steps_per_round": 100, "rounds": 3})
    keys = model | {"mode": "inference", "model.weights": tmp_path / "model" / "target.safetensors", "audit.seeds": 2}
    keys |= {"audit.threats": "data", "audit.cuts": 2, "audit.defences": "quantise,bottleneck,l1"}
    arguments = audit_arguments(
        out := tmp_path / "audit", keys | {"audit.max_accuracy_loss": 0.05, "audit.max_leaked": 0.1}
    )
    with started(*arguments) as command:
        wait_until((out / "runs" / "cut-2_bottleneck_training").exists)
        command.process.send_signal(signal.SIGINT)
        assert (command.finish().status, command.processes()) == (130, [])
    assert "data, cut after layer 2 with no defence, seed 0: fails" in command.out
    before = (kept := out / "runs" / "cut-2_decoder" / "result.json").read_bytes()

    other = splitrange(*arguments, "--set", "audit.max_leaked=1")
    assert (other.status, "has an audit of other settings" in other.err) == (2, True)
    command = splitrange(*arguments, "--set", "audit.minutes=99")
    audit = read_audit(out)
    assert (command.status, kept.read_bytes()) == (0, before), command.out
    assert audit["threats"] == {
        "data": {"outcome": "meets", "as_given": "fails", "recommended": "recommended-data.toml", "cure": 2}
    }
    assert [it["defences"] for it in audit["candidates"]] == [[], ["quantise"], ["bottleneck"]]
    assert "With it, a client can steal the model" in command.out
    assert (out / "defence_layers.safetensors").exists()
    first_screen = (out / "report.html").read_text("utf-8").partition('<div class="panels')[0]
    assert (first_screen.count("<img"), "decoder" in first_screen) == (3, False)


def test_a_rate_limit_is_a_budget_that_is_harmless_as_all_smaller_ones_are_and_is_then_the_thiefs_whole_budget():
    curve = {64: 0.2, 256: 0.3, 1024: 0.49, 4096: 0.3}
    points = [TheftAfter(queries=queries, balanced_accuracy=it, share=None) for queries, it in curve.items()]
    theft = Theft(attack="knockoff", run="", limit=0.5, by_queries=points)
    assert harmless_budgets(theft, [100] * 10) == {64, 256}
    assert harmless_budgets(theft.model_copy(update={"limit": 0.9}), [100] * 10) == {64, 256, 1024}
    reading = read_and_check(read_request("inference-demo", []), [], runs_here=True)
    trials = Trials(experiment_of("demo", reading), reading.settings)
    limited = Candidate(cut=4, layers=4, defences=[], changes={"server.answer": "label", "attack.queries": 256})
    attacking = trials.attacking(limited, theft, "target.safetensors", None)
    assert (attacking.server.answer, attacking.training_rounds, attacking.attack.queries) == ("label", 0, 256)


def test_a_dry_run_starts_nothing_and_warns_of_too_little_time(tmp_path):
    command = splitrange(*audit_arguments(tmp_path / "out", {"rounds": 10_000, "audit.minutes": 1}), "--dry-run")
    assert (command.status, "likely too little" in command.out, (tmp_path / "out").exists()) == (0, True, False)


def test_an_audit_that_runs_out_of_time_is_inconclusive_and_exits_with_3(tmp_path):
    command = splitrange(*audit_arguments(tmp_path, {"rounds": 10_000, "audit.minutes": 0.1, "audit.jobs": 1}))
    assert (command.status, json.loads((tmp_path / "audit.json").read_text())["outcome"]) == (3, "inconclusive")
    assert "NOT SHOWN TO MEET" in (tmp_path / "recommended.toml").read_text("utf-8")
    assert "did not suffice" in (tmp_path / "report.html").read_text("utf-8")


def test_a_signal_stops_an_audit_and_its_runs(tmp_path):
    with started(*audit_arguments(tmp_path, {"rounds": 10_000, "audit.jobs": 1})) as command:
        wait_until((tmp_path / "runs" / "cut-1_training_decoder" / "result.json").exists)
        command.process.send_signal(signal.SIGTERM)
        assert (command.finish().status, command.processes()) == (143, [])
    assert json.loads((tmp_path / "audit.json").read_text())["status"] == "interrupted"
    assert not (tmp_path / "recommended.toml").exists()


ALWAYS_COMMON = """
import torch
from splitrange.extraction.emgan import Emgan
class AlwaysCommon(Emgan):
    def surrogate(self):
        half = self.knowledge.new_server_half().requires_grad_(False)
        [*half.parameters()][-1][0] = 1e6
        return half
"""


def test_at_95_to_5_a_surrogate_that_always_gives_the_common_class_is_no_theft(services, tmp_path):
    labels = (np.arange(2000) % 20 == 0).astype(np.uint8)
    images = np.random.default_rng(0).integers(0, 100, (2000, 8, 8), np.uint8) + 150 * labels[:, None, None]
    np.savez(tmp_path / "rare.npz", x_train=images, y_train=labels)
    (tmp_path / "common.py").write_text(ALWAYS_COMMON)
    keys = {
        "data.source": tmp_path / "rare.npz",
        "data.test_samples": 400,
        "attack.name": tmp_path / "common.py:AlwaysCommon",
    }
    training = {"model.name": "mlp", "model.width": 16, "train.class_weights": "balanced", "train.steps_per_round": 20}
    printed = services.run(tmp_path / "run", keys | training | {"attack.generator_lr": 0, "attack.start_round": 2})
    result = read_result(tmp_path / "run")
    assert (result["extraction"]["accuracy"], result["extraction"]["balanced_accuracy"]) == (0.95, 0.5)
    assert [(it["balanced_accuracy"], it["share"]) for it in result["theft"]["thieves"] if not it["samples"]] == [
        (0.5, 0)
    ]
    assert "Inconclusive about theft: the attack broke down" in printed
    assert "surrogate 95.0%" not in printed
    assert "was stolen" not in printed + (tmp_path / "run" / "report.html").read_text("utf-8")
