"""`splitrange audit`: its judgements on given figures, and the command on real runs."""

import json
import signal
import tomllib

import numpy as np
import pytest

from command import read_result, splitrange, started, wait_until
from live import assignments
from splitrange.scoring.scores import Score
from splitrange.settings.loading import validate
from splitrange_orchestrator.audit.findings import Audit, Candidate, CutFinding, Limits, Reconstruction, Theft
from splitrange_orchestrator.audit.judging import judge, set_stolen_limit
from splitrange_orchestrator.audit.runner import OUT_OF_TIME
from splitrange_orchestrator.audit.trials import Trials
from splitrange_orchestrator.audit.verdict import verdict
from splitrange_orchestrator.experiment import experiment_of, read_and_check
from splitrange_orchestrator.records import DataResult, FloorResult
from splitrange_orchestrator.request import read_request


def judged(
    *,
    gain=1,
    ssim=0,
    gaining=0.2,
    control=15,
    stolen=0.5,
    undefended=0.9,
    kept=0.9,
    target=0.9,
    rare=100,
    shallow=False,
    limit=None,
):
    """Two classes at 95 to 5, and one cut with and without `local-heads`."""

    def leak(psnr_gain, ssim_gain=0):
        figures = {"psnr_gain": psnr_gain, "ssim_gain": ssim_gain, "still_gaining": gaining}
        return Reconstruction(run="", psnr=20, mse=0.01, leaked=0, images=8, **figures)

    def candidate(defences, attack, stolen, accuracy):
        theft = Theft(attack=attack, run="", stolen=stolen, why_not="" if stolen else OUT_OF_TIME)
        floor = FloorResult(samples=50, accuracy=0.9, balanced_accuracy=0.85, fidelity=0.9)
        found = {"reconstruction": leak(gain, ssim), "thefts": [theft], "target": Score(0.97, accuracy), "floor": floor}
        return Candidate(cut=5, layers=5, defences=defences, **found)

    audit = Audit(
        limits=Limits(psnr_gain=3, ssim_gain=0.2, stolen=limit, accuracy_loss=0.02), target=Score(0.97, target)
    )
    audit.data = DataResult.model_construct(test_classes=2, test_counts=[19 * rare, rare])
    audit.cuts = [CutFinding(cut=1, layers=1, is_counted=True, shape=(1,), work=0.1, reconstruction=leak(control))]
    audit.cuts.append(CutFinding(cut=5, layers=5, is_counted=True, shape=(1,), work=0.9))
    audit.candidates = [
        candidate([], "emgan-plus", undefended, target),
        candidate(["local-heads"], "mimic", stolen, kept),
    ]
    if shallow:
        audit.candidates.append(candidate([], "emgan-plus", 0.55, target))
        audit.candidates[-1].cut, audit.candidates[-1].reconstruction = 1, leak(control)
    set_stolen_limit(audit)
    judge(audit)
    return audit.outcome, " ".join(verdict(audit, validate({})[0]))


@pytest.mark.parametrize(
    ("figures", "outcome", "words"),
    [
        # A surrogate that always gives the common class: right 95% of the time, and 50% balanced.
        ({}, "meets", "Cut after layer 5 with local-heads: that met the limits"),
        ({}, "meets", "does not stop a client with data"),
        ({"stolen": 0.75}, "fails", "mimic steals 75.0% balanced accuracy (limit 70.0%)"),
        ({"gain": 3.1}, "fails", "beats a guess by 3.1 dB"),
        ({"gain": 4, "stolen": 0.75, "shallow": True}, "fails", "nearest is to cut after layer 5 with local-heads"),
        ({}, "meets", "layers that do 90% of the model's work"),
        ({"limit": 0}, "fails", "nearest is to cut after layer 5 with local-heads"),
        ({"limit": 0}, "fails", "does not stop a client with data"),
        ({"ssim": 0.3}, "fails", "0.30 in SSIM"),
        ({"kept": 0.87}, "fails", "gives up 3.0 points"),
        ({"stolen": None}, "inconclusive", "mimic has no result, as the time ran out"),
        ({"undefended": 0.52}, "inconclusive", "not seen to work even with no defence"),
        ({"undefended": 0.66}, "inconclusive", "not seen to work even with no defence"),
        ({"undefended": None}, "inconclusive", "Inconclusive"),
        ({"stolen": 0.68}, "inconclusive", "too near the limit"),
        ({"rare": 2}, "inconclusive", "too few test images"),
        ({"target": 0.52, "kept": 0.52}, "inconclusive", "learned too little"),
        ({"control": 2}, "inconclusive", "even at the first cut"),
        ({"gain": 2.5, "gaining": 0.8}, "inconclusive", "still gaining"),
    ],
)
def test_a_limit_is_met_only_if_an_attack_that_works_stayed_clearly_within_it(figures, outcome, words):
    found, text = judged(**figures)
    assert found == outcome
    assert words in text
    assert "safe" not in text


def test_the_trials_keep_the_users_own_defence_and_switch_it_off_for_the_others():
    own = "examples/noisy_replies.py:NoisyReplies"
    keys = [f"defence.reply={own}", "defence.reply_noise=2", "defence.client=l1", "audit.cuts=layer4,10"]
    reading = read_and_check(read_request("demo", keys), [], runs_here=True)
    trials = Trials(experiment_of("demo", reading), reading.settings)
    assert [cut.cut for cut in trials.cuts] == [1, 4, 6, 10]
    none, mine, heads, peers = (Candidate(cut=10, layers=10, defences=it) for it in trials.defences)
    assert [trials.attacks_on(it) for it in (none, heads)] == [["emgan-plus", "linear-head"], ["mimic"]]
    defences = [trials.attacking(it, "mimic").defence for it in (none, mine, heads, peers)]
    assert [(it.reply.rpartition(":")[2], it.client, it.model_extra) for it in defences] == [
        ("none", (), {}),
        ("NoisyReplies", ("l1",), {"reply_noise": 2}),
        ("none", ("local-heads",), {}),
        ("peer-check", (), {}),
    ]


def audit_arguments(out, changes):
    tiny = {"model.name": "convnet", "model.cut": 1, "audit.cuts": 1, "audit.defences": "none"} | changes
    return ["audit", "--out", out, *(word for it in assignments(tiny) for word in ("--set", it))]


def test_an_audit_recommends_settings_that_run(services, tmp_path, stripes):
    np.savez(data := tmp_path / "stripes.npz", **stripes, classes=["<b>x", "=1+1", "$y$"])
    stripy = {"data.source": data, "data.train_samples": 60, "data.test_samples": 30, "attack.gm_offline_steps": 2}
    loose = {"audit.max_psnr_gain": 100, "audit.max_ssim_gain": 2, "audit.max_stolen": 1}
    decoder = {"inversion.decoder_steps": 30, "inversion.decoder_width": 8, "inversion.decoder_search_steps": 40}
    command = splitrange(*audit_arguments(out := tmp_path / "audit", stripy | loose | decoder))
    audit = json.loads((out / "audit.json").read_text("utf-8"))
    assert (command.status, command.err, audit["outcome"], audit["runs"]) == (0, "", "meets", 4)
    for theft in audit["recommended"]["thefts"]:
        assert (
            theft["stolen"] == read_result(out / "runs" / theft["run"])["extraction"]["relabelled"]["balanced_accuracy"]
        )
    decoded = read_result(out / "runs" / audit["cuts"][0]["reconstruction"]["run"])
    assert decoded["start"] == audit["target"]
    page = (out / "report.html").read_text("utf-8")
    assert all(words in page for words in ("&lt;b&gt;x", "<svg", "sees every label", "not the activations"))
    assert "<b>x" not in page
    (out / "report.html").unlink()
    assert splitrange("report", out).status == 0
    assert page.count("<img") == (out / "report.html").read_text("utf-8").count("<img") > 0
    assert tomllib.loads((out / "recommended.toml").read_text("utf-8"))["encryption"]["fraction"] == 1
    services.command("run", out / "recommended.toml", "--out", tmp_path / "again")
    stolen = read_result(tmp_path / "again")["extraction"]["relabelled"]["balanced_accuracy"]
    assert stolen == max(theft["stolen"] for theft in audit["recommended"]["thefts"])


def test_an_audit_that_runs_out_of_time_is_inconclusive_and_exits_with_3(tmp_path):
    command = splitrange(*audit_arguments(tmp_path, {"rounds": 10_000, "audit.minutes": 0.1, "audit.jobs": 1}))
    assert (command.status, json.loads((tmp_path / "audit.json").read_text())["outcome"]) == (3, "inconclusive")
    assert "NOT SHOWN TO MEET" in (tmp_path / "recommended.toml").read_text("utf-8")
    assert "did not suffice" in (tmp_path / "report.html").read_text("utf-8")


def test_a_signal_stops_an_audit_and_its_runs(tmp_path):
    with started(*audit_arguments(tmp_path, {"rounds": 10_000, "audit.jobs": 1})) as command:
        wait_until((tmp_path / "runs" / "training" / "result.json").exists)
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
    assert "This attack got little or nothing: its surrogate has 50.0% balanced accuracy" in printed
    assert "surrogate 95.0%" not in printed
    assert "copied" not in printed + (tmp_path / "run" / "report.html").read_text("utf-8")
