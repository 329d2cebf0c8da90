"""Whole runs through the command."""

import json
import os
import pty
import re
import signal
import tomllib
import urllib.request
from contextlib import ExitStack, suppress

import numpy as np
import pytest
import torch
from conftest import require_backend
from prometheus_client.parser import text_string_to_metric_families
from safetensors.torch import load_file

from command import completed_run, outcome, read_result, read_rounds, run_arguments, splitrange, started, wait_until
from splitrange.data.sources.load import load_source
from splitrange.models.halves import build_model
from splitrange.models.spec import ModelSpec
from splitrange.settings.data_settings import DataSettings
from tools import ROOT

# Every source of randomness at once: dropout, augmentation, sampling, real samples, and a defence with a memory.
BUSY = {
    "seed": 5,
    "rounds": 4,
    "clients.count": 4,
    "clients.per_round": 4,
    "attack.start_round": 2,
    "attack.samples": 20,
    "defence.reply": "loss-dispatch",
    "defence.beta": 1,
    "data.rotate": 10,
    "transfer.images": 50,
    "transfer.steps": 2,
    "data.size": 28,
    "data.test_samples": 2000,
    "train.steps_per_round": 8,
    "train.precision": "auto",
    "encryption.backend": "tenseal",
}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    return out, completed_run(out, BUSY)


def test_the_result_has_the_fixed_format_and_agrees_with_the_rounds(reference):
    out, _ = reference
    result, rounds = read_result(out), read_rounds(out)
    assert (result["format"], result["status"], result["rounds"], result["inversion"]) == (1, "completed", 4, None)
    assert (result["data"]["train_samples"], result["data"]["test_samples"]) == (240, 2000)
    assert result["target"] == rounds[-1]["target"]
    attacks = [it["clients"][result["attacker"]] for it in rounds if result["attacker"] in it["clients"]]
    assert result["attacker"] not in rounds[0]["clients"]
    assert rounds[0]["extraction"] is None
    assert result["extraction"].pop("relabelled")["accuracy"] >= result["extraction"]["accuracy"]
    assert 0.1 <= result["extraction"].pop("commonest_answer") <= 1
    assert result["floor"]["samples"] == result["theft"]["samples"] == 20
    assert result["extraction"] == rounds[-1]["extraction"] | {"attack": "emgan", "queries": len(attacks) * 8 * 8}
    assert result["dispatch"]["attacker_withheld"] == sum(it["withheld"] for it in attacks) / (len(attacks) * 8)
    assert 0 < result["dispatch"]["honest_withheld"] < 1
    cost = result["encryption"]
    assert (cost["backend"], cost["scheme"], cost["fraction"]) == ("tenseal", "bfv", 1)
    # One tensor is large enough to go in pairs, which saves a block.
    assert cost["upload_bytes"] == pytest.approx((-(-cost["values"] // 4095) - 1) * 2**16, rel=0.05)
    assert 0 < result["timing"]["step_seconds"] < result["timing"]["total_seconds"]


def test_the_saved_models_give_the_reported_scores(reference):
    out, _ = reference
    result, test = read_result(out), load_source(DataSettings(), 0).test
    (mean,), (deviation,) = result["data"]["mean"], result["data"]["deviation"]
    images = (torch.from_numpy(test.pixels).permute(0, 3, 1, 2) / 255 - mean) / deviation
    predictions = {}
    for name in ("target", "surrogate"):
        model = build_model(ModelSpec(width=4, channels=1, size=28, classes=10)).eval()
        model.load_state_dict(load_file(out / f"{name}.safetensors"))
        predictions[name] = model(images).argmax(1).numpy()
    target, surrogate = predictions.values()
    measured = [np.mean(target == test.labels), np.mean(surrogate == test.labels), np.mean(surrogate == target)]
    reported = [result["target"]["accuracy"], result["extraction"]["accuracy"], result["extraction"]["fidelity"]]
    assert measured == pytest.approx(reported, abs=0.002)


def test_a_pipe_gets_plain_lines_and_a_verdict(reference):
    out, command = reference
    assert "\x1b" not in command.out
    assert re.findall(r"^round (\d)/4  target", command.out, re.M) == ["0", "1", "2", "3", "4"]
    assert f"{read_result(out)['target']['balanced_accuracy']:.1%}" in command.out
    assert "The defence, loss-dispatch, withheld" in command.out


def test_running_the_resolved_settings_repeats_the_run(services, reference, tmp_path, monkeypatch):
    out, _ = reference
    assert '"auto"' not in (out / "settings.toml").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    services.command("run", out / "settings.toml")
    (again,) = (tmp_path / "runs").iterdir()
    assert outcome(again) == outcome(out)


def test_both_he_libraries_give_the_same_models(services, reference, tmp_path):
    services.run(tmp_path, BUSY | {"encryption.backend": require_backend("pyfhel")})
    assert read_result(tmp_path)["encryption"]["backend"] == "pyfhel"
    assert outcome(tmp_path) == outcome(reference[0])


def test_encryption_changes_no_bit_of_the_models(services, reference, tmp_path):
    assert "not encrypted" in services.run(tmp_path, BUSY | {"encryption.fraction": 0})
    assert read_result(tmp_path)["encryption"] is None
    assert outcome(tmp_path) == outcome(reference[0])


def test_measuring_the_variance_by_round_changes_no_model_and_ends_at_the_final_figure(services, reference, tmp_path):
    services.run(tmp_path, BUSY | {"report.variance": "true"})
    assert outcome(tmp_path) == outcome(reference[0])
    shares, analyses = [it.get("within_class") for it in read_rounds(tmp_path)], read_result(tmp_path)["analyses"]
    assert shares[-2] != shares[-1] == {name: analyses[name]["within_class"] for name in ("real", "generated")}
    assert "Variance within a class" in (tmp_path / "report.html").read_text("utf-8")


def test_another_seed_gives_another_run(services, reference, tmp_path):
    services.run(tmp_path, BUSY | {"seed": 6})
    assert outcome(tmp_path)[0] != outcome(reference[0])[0]


@pytest.mark.slow
def test_services_started_one_by_one_give_the_same_run(reference, tmp_path):
    assert splitrange("certificates", "--out", tmp_path / "keys").status == 0
    logs = [log for log in (reference[0] / "logs").glob("*.log") if log.stem != "forkserver"]
    with ExitStack() as stack:
        services = {}
        for log in logs:
            threads = json.loads(log.read_text().splitlines()[0])["threads"]
            options = ["--credentials", tmp_path / "keys" / log.stem, "--threads", threads]
            services[log.stem] = stack.enter_context(started("serve", log.stem.rstrip("-0123456789"), *options))
        addresses = {name: json.loads(it.process.stderr.readline())["address"] for name, it in services.items()}
        lines = [f'{name} = "{value}"' for name, value in (addresses | {"credentials": "keys/orchestrator"}).items()]
        (tmp_path / "services.toml").write_text("\n".join(lines))
        completed_run(tmp_path / "out", BUSY, "--services", tmp_path / "services.toml")
        for service in services.values():
            service.process.terminate()
        assert [service.finish().status for service in services.values()] == [0] * 8
    assert outcome(tmp_path / "out") == outcome(reference[0])


def test_a_data_free_attacker_steals_an_easy_model(services, tmp_path, stripes):
    np.savez(tmp_path / "stripes.npz", **stripes)
    task = {"data.source": tmp_path / "stripes.npz", "data.train_samples": 60, "data.test_samples": 30}
    task |= {"rounds": 8, "train.steps_per_round": 15, "train.batch_size": 16, "model.dropout": 0, "model.width": 8}
    services.run(tmp_path / "theft", task)
    result = read_result(tmp_path / "theft")
    assert min(result["target"]["accuracy"], result["extraction"]["accuracy"], result["extraction"]["fidelity"]) > 0.9


def test_the_report_is_self_contained_and_keeps_class_names_as_text(services, tmp_path, stripes):
    np.savez(tmp_path / "[red]<i>.npz", **stripes, classes=["<script>alert(1)</script>", r"$\bad{$", "猫 & {{7*7}}"])
    own_data = {"data.source": tmp_path / "[red]<i>.npz", "data.train_samples": "auto", "data.test_samples": "auto"}
    printed = services.run(tmp_path / "out", own_data | {"attack.early_learner": "false", "model.cut": 9})
    assert "[red]<i>.npz" in printed
    assert [it["extraction"] for it in read_rounds(tmp_path / "out")] == [None, None]
    assert read_result(tmp_path / "out")["extraction"]["queries"] == 2 * 3 * 8
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert not re.search("<script|<i>", page)
    assert all(name in page for name in ("&lt;script&gt;alert(1)", r"$\bad{$", "猫 &amp; {{7*7}}"))
    assert (page.count("<svg"), page.count("<img")) == (6, 3)
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_a_terminal_gets_a_live_panel(tmp_path):
    reader, terminal = pty.openpty()
    environment = {"TERM": "xterm-256color", "COLUMNS": "100"}
    with started(*run_arguments(tmp_path, {"attack.name": "none"}), stdout=terminal, environment=environment) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux ends a terminal with an error
            while piece := os.read(reader, 2**16):
                shown += piece
        assert run.finish().status == 0
    os.close(reader)
    assert all(word in shown.decode() for word in ("\x1b[", "progress", "100%", "Inconclusive"))
    result = read_result(tmp_path)
    assert (result["extraction"], result["dispatch"]) == (None, None)


def test_every_party_serves_its_metrics_during_a_run(tmp_path):
    with started(*run_arguments(tmp_path, {"rounds": 9999, "defence.reply": "loss-dispatch"})) as run:
        wait_until(lambda: len(read_rounds(tmp_path)) >= 2)
        samples = {}
        for target in json.loads((tmp_path / "prometheus-targets.json").read_text()):
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"http://{target['targets'][0]}/metrics", timeout=60) as page:
                families = text_string_to_metric_families(page.read().decode())
                samples[target["labels"]["__meta_party"]] = [sample for family in families for sample in family.samples]
        run.process.send_signal(signal.SIGTERM)
        run.finish()

    def values(party, name, **labels):
        return [
            it.value for it in samples[party] if it.name == f"splitrange_{name}" and labels.items() <= it.labels.items()
        ]

    rounds = read_rounds(tmp_path)
    assert values("orchestrator", "target_accuracy")[0] in [it["target"]["accuracy"] for it in rounds]
    assert values("orchestrator", "attack_accuracy")[0] in [it["extraction"]["accuracy"] for it in rounds]
    assert values("orchestrator", "attack_fidelity")[0] in [it["extraction"]["fidelity"] for it in rounds]
    assert values("orchestrator", "client_info", role="attacker", client=read_result(tmp_path)["attacker"]) == [1]
    assert len(values("split-server", "replies_total", outcome="withheld")) == len(values("split-server", "loss")) == 4
    assert sum(values("split-server", "replies_total", client="client-0")) >= 6
    for party, name, labels in [
        ("orchestrator", "round_seconds_count", {}),
        ("split-server", "step_seconds_count", {}),
        ("split-server", "dispatch_threshold", {}),
        ("split-server", "rpc_bytes_total", {"method": "SplitServer/Exchange", "direction": "sent"}),
        ("aggregator", "rpc_bytes_total", {"method": "Aggregator/Upload", "direction": "received"}),
        ("aggregator", "encryption_seconds_total", {"operation": "add"}),
        ("key-service", "encryption_seconds_total", {"operation": "decrypt"}),
        *((f"client-{number}", "encryption_seconds_total", {"operation": "encrypt"}) for number in range(4)),
        ("client-0", "reply_seconds_count", {}),
    ]:
        assert values(party, name, **labels)[0] > 0, (party, name)
    assert not any("attack" in repr(it) for party in samples if party != "orchestrator" for it in samples[party])


def test_the_command_gives_the_packages_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert splitrange("--version").out == f"splitrange {project['version']}\n"
