"""`mode = inference`, and the defences of the activation in whole runs."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from command import read_csv, read_result, read_rounds
from live import assignments
from splitrange.errors import InputError
from splitrange.preflight.counts import steps_by_round
from splitrange.settings.loading import validate
from splitrange_orchestrator.experiment.prepare import prepare

MODEL = {"model.name": "convnet", "model.width": 8, "model.cut": 2, "data.test_samples": 500, "data.train_samples": 900}
MODEL |= {"train.batch_size": 16, "attack.floor_samples": 0, "attack.control": "false", "encryption.fraction": 0}
TRAINING = MODEL | {"attack.name": "none", "train.steps_per_round": 50}
DECODER = {"inversion.attack": "decoder", "inversion.decoder_steps": 40, "inversion.decoder_width": 8}
DECODER |= {"inversion.control": "false", "inversion.images": 16, "inversion.stop_early": "true"}


@pytest.fixture(scope="module")
def served(services, tmp_path_factory):
    """The settings that serve a trained model."""
    services.run(out := tmp_path_factory.mktemp("trained"), TRAINING)
    return MODEL | {"mode": "inference", "model.weights": out / "target.safetensors", "inversion.attack": "none"}


def bytes_a_sample(out, kind):
    last = read_rounds(out)[-1]
    return last["bytes"][kind] / sum(client["queries"] for client in last["clients"].values())


@pytest.mark.parametrize(("answer", "size"), [("probabilities", 40), ("label", 8)])
def test_a_thief_steals_a_frozen_model_from_its_answers_and_no_label_is_sent(services, served, tmp_path, answer, size):
    thief = {"rounds": 3, "attack.queries": 1024, "attack.samples": 20, "attack.offline_steps": 60}
    printed = services.run(tmp_path, served | thief | {"server.answer": answer})
    result, before, after = (
        read_result(tmp_path),
        load_file(served["model.weights"]),
        load_file(tmp_path / "target.safetensors"),
    )
    assert all(torch.equal(before[name], after[name]) for name in before)
    assert result["start"] == result["target"]
    assert [it["queries"] for it in result["theft"]["by_queries"]] == [16, 128, 1024]
    first, _, last = (it["balanced_accuracy"] for it in result["theft"]["by_queries"])
    assert last > max(first, 0.7 * result["target"]["balanced_accuracy"])
    assert "after 1,024" in printed
    assert (bytes_a_sample(tmp_path, "activations"), bytes_a_sample(tmp_path, "replies")) == (4 * 16 * 8 * 8, size)
    assert [it["bytes"]["updates"] for it in read_rounds(tmp_path)] == [0, 0, 0]
    assert "Theft against the number of answers" in (tmp_path / "report.html").read_text("utf-8")


def test_a_trained_model_skips_the_rounds_that_would_train_it(served):
    keys = {"rounds": 9, "train.frozen_rounds": 2}
    settings = prepare("demo", assignments(served | keys)).settings
    assert (settings.rounds, settings.training_rounds, settings.attack.name) == (2, 0, "knockoff")
    assert prepare("demo", assignments(served | keys | {"model.weights": "none"})).settings.training_rounds == 7


@given(rounds=st.integers(1, 30), steps=st.integers(0, 5000), usual=st.integers(1, 50))
def test_the_rounds_spend_the_whole_budget_and_no_more(rounds, steps, usual):
    budget = {"attack.queries": 64 * (steps + rounds) + 63} if steps else {}
    each = steps_by_round(validate({"mode": "inference", "rounds": rounds} | budget)[0], usual)
    assert (len(each), sum(each), min(each) >= 1) == (rounds, steps + rounds if steps else rounds * usual, True)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"mode": "inference"}, "needs a trained model"),
        ({"mode": "inference", "attack.name": "emgan"}, "learns from the replies of training.*choose knockoff"),
        ({"attack.name": "knockoff"}, "learns from the answers of mode = inference"),
        ({"mode": "inference", "inversion.attack": "ig"}, "attacks updates, and mode = inference sends none"),
        ({"mode": "inference", "attack.queries": 3}, "pays for no round"),
        ({"mode": "federated", "defence.client": "quantise"}, "mode = federated sends none"),
        ({"defence.client": "bottleneck", "defence.bottleneck_bits": 3}, "cannot tell 10 classes apart; choose 4"),
        ({"defence.client": "bottleneck", "inversion.attack": "ig"}, "has no control"),
        ({"defence.client": "bottleneck", "model.cut": 10, "attack.name": "linear-head"}, "adds a second"),
    ],
)
def test_what_cannot_work_is_refused_by_name(changes, words):
    with pytest.raises(InputError, match=words):
        prepare("demo", assignments(changes))


def test_a_server_that_averages_releases_gets_past_noise(services, served, tmp_path):
    def gain(releases):
        noisy = {"defence.client": "activation-noise", "defence.activation_noise": 3, "inversion.releases": releases}
        services.run(out := tmp_path / str(releases), served | DECODER | noisy | {"rounds": 0, "attack.name": "none"})
        assert read_result(out)["inversion"]["releases"] == releases
        return read_result(out)["inversion"]["psnr_gain"]

    assert gain(64) > gain(1) + 1


def test_a_bottleneck_trains_on_two_bytes_a_sample_and_hands_every_client_the_model(services, served, tmp_path):
    printed = services.run(tmp_path, TRAINING | DECODER | {"defence.client": "bottleneck", "rounds": 4})
    result, plain = read_result(tmp_path), read_result(served["model.weights"].parent)
    assert bytes_a_sample(tmp_path, "activations") == 2 + 8  # the label goes as an int64
    assert result["target"]["accuracy"] > 0.8 * plain["target"]["accuracy"]
    gains = {name: np.mean(it["psnr_gains"]) for name, it in result["inversion"]["attackers"].items()}
    assert gains.keys() == {"naive", "adaptive", "early", "served"}
    assert max(gains.values()) < 1
    assert (result["theft"]["outcome"], result["theft"]["by"]) == ("stolen", "client-half")
    assert "every client has the model" in printed


PLAIN_SCRIPT = """
import sys
sys.modules["splitrange"] = None
import numpy as np, torch, torchvision
from safetensors.torch import load_file
from defence_layers import insert

model = torchvision.models.resnet18(num_classes=3).eval()
model.load_state_dict(load_file("../tuned.safetensors"))
insert(model, "defence_layers.safetensors")
images = torch.from_numpy(np.load("../stripes.npz")["x_test"]).permute(0, 3, 1, 2) / 255
print(*model((images - 0.5) / 0.25).argmax(1).tolist())
"""


@pytest.mark.slow
def test_a_bottleneck_fits_into_a_users_model_and_runs_without_us(services, stripes, tmp_path):
    np.savez(tmp_path / "stripes.npz", **stripes)
    torch.manual_seed(0)
    model, images = torchvision.models.resnet18(num_classes=3), torch.from_numpy(stripes["x_train"]).permute(0, 3, 1, 2)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for _ in range(25):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(
            model((images / 255 - 0.5) / 0.25), torch.from_numpy(stripes["y_train"])
        ).backward()
        optimiser.step()
    save_file(model.state_dict(), tmp_path / "tuned.safetensors")
    keys = {
        "mode": "inference",
        "rounds": 1,
        "attack.name": "none",
        "attack.floor_samples": 0,
        "inversion.attack": "none",
    }
    keys |= {"data.source": tmp_path / "stripes.npz", "data.mean": 0.5, "data.deviation": 0.25, "data.crop": 0}
    keys |= {"model.name": "torchvision.models:resnet18", "model.weights": tmp_path / "tuned.safetensors"}
    keys |= {"model.cut": "layer1", "defence.client": "quantise,bottleneck", "defence.bottleneck_fit_steps": 40}
    services.run(out := tmp_path / "run", keys | {"train.precision": "float32", "train.steps_per_round": 1}, base={})
    saved = load_file(out / "target.safetensors")
    assert all(torch.equal(saved[name], it) for name, it in model.state_dict().items())
    assert (read_result(out)["target"]["accuracy"], bytes_a_sample(out, "activations")) == (1, 2)
    plain = subprocess.run([sys.executable, "-c", PLAIN_SCRIPT], cwd=out, capture_output=True, text=True)
    assert plain.stdout.split() == [row["target"] for row in read_csv(out / "predictions.csv")], plain.stderr


def test_a_run_ends_once_the_surrogate_has_the_score_that_was_asked_for(services, served, tmp_path):
    services.run(tmp_path, served | {"rounds": 4, "attack.stop_at": 0.01})
    result = read_result(tmp_path)
    assert (result["status"], result["rounds"], result["theft"]["outcome"]) == ("completed", 1, "inconclusive")
