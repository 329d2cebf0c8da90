"""Probe rounds and federated runs through the command."""

import base64
import io
import re

import numpy as np
import pytest
import torch
from PIL import Image

from command import read_result, read_rounds, splitrange
from own_experiments import OWN
from splitrange.data.sources.load import load_source
from splitrange.inversion.general_replica import GeneralReplica
from splitrange.inversion.replica import Replica
from splitrange.models.halves import build_halves
from splitrange.models.spec import ModelSpec
from splitrange.settings.data_settings import DataSettings
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import prepare

QUICK = {"data.size": 16, "inversion.images": 4, "inversion.iterations": 300, "data.test_samples": 100}
QUICK |= {"inversion.attack": "ig"}


@pytest.fixture
def probed(services):
    def run(out, changes=None, source="inversion-demo"):
        printed = services.run(out, changes, source, QUICK)
        return read_result(out)["inversion"], printed

    return run


def images_in(out):
    found = re.findall(
        r'<img alt="([^"]*)" src="data:image/png;base64,([^"]*)"', (out / "report.html").read_text("utf-8")
    )
    return {name: np.array(Image.open(io.BytesIO(base64.b64decode(data)))) for name, data in found}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    command = splitrange("run", "inversion-demo", "--out", out, *(f"--set={key}={it}" for key, it in QUICK.items()))
    assert (command.status, command.err) == (0, "")
    return out, read_result(out)["inversion"], command.out


def test_the_largest_tenth_stops_only_the_naive_attacker_and_the_headline_says_so(reference):
    out, inversion, printed = reference
    assert inversion["naive_psnr"] < 17 < 26 < inversion["attackers"]["adaptive"]["psnr"] <= inversion["psnr"]
    assert inversion["undefended"]["psnr"] > 30
    assert (inversion["outcome"], inversion["attackers"]["adaptive"]["labels"]) == ("leaked", 1)
    assert re.search(rf"\n\nFrom .*, the aggregator rebuilt 4 of 4 images.*: {inversion['psnr']:.1f} dB", printed)
    assert "To hide single updates, set encryption.fraction=1" in printed
    result = read_result(out)
    assert (result["rounds"], result["extraction"], result["privacy"]) == (0, None, None)
    assert "ε" not in printed
    assert not (out / "logs" / "split-server.log").exists()


def test_the_reports_pictures_give_the_reported_figures(reference):
    out, inversion, _ = reference
    shown = images_in(out)
    for title, figure in [
        ("Adaptive attacker", "adaptive"),
        ("Naive attacker", "naive"),
        ("From the average", "average"),
    ]:
        errors = [np.mean((shown[f"Original {it}"] / 255 - shown[f"{title}, {it}"] / 255) ** 2) for it in range(1, 5)]
        assert np.mean(-10 * np.log10(np.maximum(errors, 1e-10))) == pytest.approx(
            inversion["attackers"][figure]["psnr"]
        )


def test_the_resolved_settings_repeat_the_attack_and_a_switch_leaves_the_images_out(probed, reference, tmp_path):
    again, _ = probed(tmp_path, {"report.images": "false"}, reference[0] / "settings.toml")
    assert again["attackers"] == reference[1]["attackers"]
    assert "data:image" not in (tmp_path / "report.html").read_text("utf-8")


def test_full_encryption_hides_each_update_and_the_average_gives_the_images_away(probed, tmp_path):
    inversion, printed = probed(tmp_path, {"encryption.fraction": 1, "encryption.scheme": "ckks", "clients.count": 3})
    assert inversion["attackers"]["adaptive"]["psnr"] == inversion["naive_psnr"] == inversion["floor_psnr"]
    assert (inversion["outcome"], inversion["of"], inversion["contributors"]) == ("leaked", "average", 3)
    assert inversion["psnr"] > 26
    # Four images do not fill two averages of three.
    assert "From the decrypted average of 3 updates, the aggregator rebuilt 6 of 6 images" in printed


@pytest.mark.parametrize("kind", [Replica, GeneralReplica])
def test_an_average_is_attacked_with_each_clients_own_batch_norm(kind):
    spec = ModelSpec(name="resnet20", width=4, cut=2, channels=1, size=8, classes=10)
    half, images = build_halves(spec).client, torch.randn(2, 3, 1, 8, 8)
    gradients = [torch.autograd.grad(half(images[:, it]).square().sum(), [*half.parameters()]) for it in range(3)]
    replica, batch = kind(half, frozen_batch_norm=False, contributors=3), images.flatten(0, 1)[:, None]
    found = replica.run(batch.requires_grad_(), lambda outputs: outputs.square().sum()).gradient[0]
    torch.testing.assert_close(
        found, sum(torch.cat([it.flatten() for it in each]) for each in gradients), atol=1e-2, rtol=1e-3
    )


DROWNED = {"encryption.fraction": 1, "defence.client": "noise", "defence.noise_deviation": 1000}


def test_noise_that_drowns_the_average_too_holds(probed, tmp_path):
    inversion, printed = probed(tmp_path, DROWNED)
    assert inversion["outcome"] == "held"
    assert "from the updates or their average" in printed
    assert "safe" not in printed


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inversion.iterations": 1}, "fails without a defence too"),
        ({"inversion.iterations": 1, "encryption.fraction": 0.1}, "fails without a defence too"),
        ({"inversion.control": "false"}, "inversion.control is off"),
        (
            {"mode": "split", "rounds": 1, "train.steps_per_round": 1, "attack.name": "gan-me", "clients.count": 2}
            | {"model.cut": 3, "attack.floor_samples": 0, "attack.offline_steps": 1},
            "no average of theirs could be attacked",
        ),
    ],
)
def test_without_a_working_control_or_an_average_a_failed_attack_is_inconclusive(probed, tmp_path, changes, words):
    inversion, printed = probed(tmp_path, DROWNED | changes)
    assert inversion["outcome"] == "inconclusive"
    assert "\n\nInconclusive" in printed
    assert words in printed


def test_a_shared_mask_is_probed_as_it_is_after_an_average(probed, tmp_path):
    inversion, _ = probed(tmp_path, {"encryption.mask": "shared", "inversion.control": "false"})
    assert inversion["attackers"]["adaptive"]["psnr"] > 26


def test_a_batch_is_rebuilt(probed, tmp_path):
    inversion, _ = probed(tmp_path, {"encryption.fraction": 0, "inversion.batch_size": 2})
    assert inversion["attackers"]["adaptive"]["psnr"] == inversion["undefended"]["psnr"] > 22


@pytest.mark.parametrize("defence", ["outpost", "soteria"])
def test_knowing_the_defence_pays(probed, tmp_path, defence):
    changes = {"encryption.fraction": 0, "defence.client": defence, "defence.soteria_share": 0.8}
    inversion, _ = probed(tmp_path, changes | {"inversion.control": "false"})
    assert inversion["attackers"]["adaptive"]["psnr"] > inversion["naive_psnr"] + 3


@pytest.mark.parametrize("mode", ["federated", "split"])
@pytest.mark.parametrize("fraction", [0, 0.1])
def test_the_analytic_attack_is_exact(probed, tmp_path, mode, fraction):
    changes = {"model.name": "mlp", "inversion.attack": "analytic", "mode": mode, "encryption.fraction": fraction}
    inversion, _ = probed(tmp_path, changes | {"rounds": 1, "train.steps_per_round": 2})
    assert (inversion["attackers"]["adaptive"]["mse"], inversion["ssim"]) == (0, 1)
    assert inversion["attackers"]["average"]["psnr"] > 50


RESNET = {"model.name": "resnet20", "data.size": 8, "model.width": 8, "inversion.images": 2, "clients.count": 3}
RESNET |= {"inversion.iterations": 2, "inversion.span_steps": 100, "inversion.span_searches": 1}


def test_auto_takes_its_headline_from_the_strongest_attack(probed, tmp_path):
    inversion, printed = probed(tmp_path, RESNET | {"inversion.attack": "auto", "encryption.fraction": 0})
    attacks = inversion["attacks"]
    assert (list(attacks), inversion["by"], inversion["outcome"]) == (["ig", "span"], "span", "leaked")
    assert inversion["attackers"]["adaptive"] == attacks["span"]["adaptive"]
    assert attacks["span"]["adaptive"]["psnr"] > attacks["ig"]["adaptive"]["psnr"] + 6
    assert re.search(r"By attack: ig [\d.]+ dB, span [\d.]+ dB", printed)


@pytest.mark.parametrize("attack", ["span", "auto"])
def test_what_stops_the_span_attack_has_not_held_unless_another_attack_works(probed, tmp_path, attack):
    inversion, printed = probed(tmp_path, RESNET | DROWNED | {"inversion.attack": attack, "inversion.iterations": 1})
    assert (inversion["undefended"]["leaked"], inversion["outcome"]) == (2, "inconclusive")
    assert "a little noise or masking stops span" in printed
    assert "span did not apply to some images, and gave the blind guess: 3 of 3 in the average" in printed


def test_auto_has_both_servers_attack_a_split_model(probed, tmp_path):
    changes = {"mode": "split", "model.cut": 1, "inversion.attack": "auto", "inversion.iterations": 1}
    inversion, printed = probed(tmp_path, DROWNED | changes | {"inversion.decoder_steps": 30})
    assert (inversion["outcome"], inversion["of"], inversion["by"]) == ("leaked", "activation", "decoder")
    assert inversion["other_server"]["outcome"] == "inconclusive"
    assert "Inconclusive about what the aggregator gets" in printed
    assert "was not tested" not in printed


def test_ig_attacks_a_vision_transformer(probed, tmp_path):
    changes = {"model.name": f"{OWN}:vit", "encryption.fraction": 0, "inversion.images": 1, "clients.count": 3}
    inversion, _ = probed(tmp_path, changes | {"inversion.iterations": 60})
    found = inversion["attackers"]["adaptive"]
    assert (found["labels"], found["ssim"] > inversion["floor"]["ssim"]) == (1, True)


def test_a_probe_changes_no_model_and_no_other_score(services, tmp_path):
    busy = {
        "defence.reply": "loss-dispatch",
        "defence.beta": 1000,
        "defence.client": "noise",
        "encryption.fraction": 0.3,
    }
    quiet = services.run(tmp_path / "quiet", busy)
    services.run(
        tmp_path / "probed", busy | {"inversion.attack": "ig", "inversion.iterations": 5, "report.images": "false"}
    )
    results = [read_result(tmp_path / name) for name in ("quiet", "probed")]
    assert all(results[0][part] == results[1][part] for part in ("target", "extraction", "dispatch"))
    assert results[1]["inversion"]["undefended"]["psnr"] != results[1]["inversion"]["floor_psnr"]
    assert "can leak whole images, and was not measured" in quiet
    assert (len(images_in(tmp_path / "quiet")), images_in(tmp_path / "probed")) == (10, {})


def test_the_average_image_owes_nothing_to_the_attacked_ones():
    truth = GroundTruth.of(prepare("inversion-demo", ["data.train_samples=24", "inversion.batch_size=2"]))
    attacked = {image.tobytes() for victim in truth.victims.each for image in victim.images.pixels}
    others = [image for image in truth.data.train.pixels if image.tobytes() not in attacked]
    assert (len(attacked), len(others)) == (8, 16)
    np.testing.assert_allclose(truth.victims.average_image, np.mean(others, 0), atol=0.5)
    assert attacked <= {image.tobytes() for image in load_source(DataSettings(), 0).train.pixels}


def test_sampled_federated_clients_learn_and_dp_counts_the_busiest(services, tmp_path):
    changes = {"mode": "federated", "attack.name": "none", "model.name": "convnet", "model.width": 8, "rounds": 6}
    changes |= {"clients.count": 16, "clients.per_round": 5, "data.train_samples": 2400, "train.steps_per_round": 25}
    printed = services.run(
        tmp_path, changes | {"defence.client": "dp", "defence.dp_clip": 10, "defence.dp_noise": 1e-4}
    )
    result, rosters = read_result(tmp_path), [list(record["clients"]) for record in read_rounds(tmp_path)]
    assert result["target"]["accuracy"] > 0.5
    assert {len(roster) for roster in rosters} == {5}
    assert result["privacy"]["uploads"] == max(np.unique(rosters, return_counts=True)[1]) < 6
    assert "for all of one client's data" in printed
    assert "promises next to nothing" in printed


def test_dp_has_no_epsilon_in_split_mode(services, tmp_path):
    assert "There is no ε" in services.run(tmp_path, {"defence.client": "dp"})
    assert read_result(tmp_path)["privacy"] is None


def test_noise_that_stops_the_analytic_attack_has_not_held(services, tmp_path):
    model = {"mode": "federated", "rounds": 0, "model.name": "mlp", "attack.name": "none", "defence.client": "noise"}
    services.run(
        tmp_path, model | {"inversion.attack": "analytic", "inversion.images": 2, "defence.noise_deviation": 100}
    )
    inversion = read_result(tmp_path)["inversion"]
    assert (inversion["undefended"]["leaked"], inversion["outcome"]) == (2, "inconclusive")
    assert "noise or masking stops analytic" in inversion["reason"]
