"""Folders that 0.6.0 wrote, without their logs."""

import json
import re
import shutil
import tarfile
import tomllib
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from command import read_csv, read_result, read_rounds, splitrange
from splitrange.catalogue import ATTACKS
from splitrange.settings.loading import flatten
from splitrange_orchestrator.audit.records import Audit
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.results.records import Result, RoundRecord

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture
def stored(tmp_path):
    """What 0.6.0 wrote: the folders `run`, `stopped`, `sweep` and `audit`."""
    with tarfile.open(RELEASED / "0.6.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_every_record_of_0_6_0_is_read_whole(stored):
    files = [(Result, it) for it in stored.rglob("result.json")] + [(Audit, stored / "audit" / "audit.json")]
    assert len(files) == 9
    for kind, file in files:
        read = kind.model_validate_json(text := file.read_text("utf-8"))
        assert read.model_dump(mode="json", exclude_unset=True) == json.loads(text)


def test_its_rounds_and_settings_are_read_whole(stored):
    for line in (stored / "run" / "rounds.jsonl").read_text("utf-8").splitlines():
        assert RoundRecord.model_validate_json(line).model_dump(exclude_unset=True) == json.loads(line)
    written = flatten(tomllib.loads((file := stored / "run" / "settings.toml").read_text("utf-8")))
    read = flatten(prepare(str(file), []).settings.model_dump(mode="json"))
    assert {key: read[key] for key in written} == written


def test_runs_of_two_versions_are_compared_under_a_caution(stored, services):
    services.run(stored / "today")
    folders = [stored / "run", stored / "today"]
    assert "differ in version" in splitrange("report", *folders, "--out", stored / "both").out
    compared = sorted(float(row["target.accuracy"]) for row in read_csv(stored / "both" / "runs.csv"))
    assert compared == sorted(read_result(folder)["target"]["accuracy"] for folder in folders)


@pytest.mark.parametrize(
    ("name", "words"), [("run", "Inconclusive"), ("audit", "Run this audit again"), ("sweep", "no baseline or control")]
)
def test_its_reports_are_rebuilt_and_no_longer_pass_what_it_did_not_test(stored, name, words):
    before = (report := stored / name / "report.html").read_text("utf-8")
    command = splitrange("report", stored / name)
    assert (command.status, words in command.out) == (0, True)
    assert re.findall("<img [^>]*>", report.read_text("utf-8")) == re.findall("<img [^>]*>", before)


SWEPT = (
    "rounds=2 data.train_samples=600 data.test_samples=200 data.size=12 data.crop=0 data.flip=false model.name=convnet "
    "model.width=4 model.cut=1 clients.count=3 train.batch_size=16 train.steps_per_round=40 train.lr=0.03 "
    "train.device=cpu train.precision=float32 attack.generators=1 attack.generator_width=2 attack.generator_inputs=4 "
    "attack.offline_steps=20 attack.gm_offline_steps=5 inversion.images=2 inversion.iterations=300 "
    "inversion.decoder_steps=30 inversion.decoder_width=8"
)


def test_a_sweep_that_it_began_keeps_its_runs_and_goes_on_under_its_defaults(stored):
    out, settings = stored / "sweep", [f"--set={it}" for it in SWEPT.split()]
    (kept,), (lost,) = (out.glob(f"runs/defence-client-{name}-*") for name in ("none", "local-heads"))
    before = (kept / "result.json").read_bytes()
    shutil.rmtree(lost)
    arguments = ["sweep", *settings, "--vary=defence.client=none,local-heads", "--out", out]
    command = splitrange(*arguments)
    assert (command.status, "with 1 done" in command.out, "splitrange 0.6.0 began 1 run" in command.out) == (
        0,
        True,
        True,
    )
    old, new = read_csv(out / "runs.csv")
    assert (out / old["folder"], (kept / "result.json").read_bytes()) == (kept, before)
    assert tomllib.loads((out / new["folder"] / "settings.toml").read_text())["attack"]["start_round"] == 2
    assert "with 2 done" in splitrange(*arguments).out


@pytest.mark.slow
def test_a_run_that_it_stopped_goes_on_from_its_checkpoint(stored):
    finished = read_rounds(stored / "stopped")
    assert "Going on from round 3" in splitrange("resume", stored / "stopped").out
    assert read_rounds(stored / "stopped")[:3] == finished
    assert read_result(stored / "stopped")["target"]["accuracy"] > 0.6


RELEASED_ATTACKS = [name for name in ATTACKS if name not in ("knockoff", "train-me-online")]
STOPPED = [*RELEASED_ATTACKS, "emgan-late", "federated", "decoder", "stateless-plugins", "saving-plugin"]


@pytest.fixture
def stopped(tmp_path):
    """Runs of three rounds that 0.6.0 stopped after two. Between them they have every kind of state."""
    with tarfile.open(RELEASED / "0.6.0-stopped.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("name", STOPPED)
def test_a_run_that_it_stopped_ends_as_one_that_never_stopped(stopped, services, name):
    finished = read_rounds(out := stopped / name)
    services.run(undisturbed := stopped / "undisturbed", source=out / "settings.toml", base={})
    assert "Going on from round 2." in services.command("resume", out)
    assert (read_rounds(out)[:2], len(read_rounds(out)), read_result(out)["absences"]) == (finished, 3, {})
    for file in undisturbed.glob("*.safetensors"):
        expected, found = (torch.cat([*map(torch.ravel, load_file(it).values())]) for it in (file, out / file.name))
        # The first two rounds were rounded by another CPU, and Adam magnifies that.
        assert (found - expected).norm() < (1e-4 if file.stem == "target" else 3e-3) * expected.norm()


def test_a_plugins_state_that_cannot_be_carried_over_is_named_and_left_whole(stopped):
    def contents():
        return {file: file.read_bytes() for file in out.rglob("*") if file.is_file() and "logs" not in file.parts}

    out = stopped / "stateful-plugin"
    before, command = contents(), splitrange("resume", out)
    assert command.status == 2
    assert "what RandomActivations keeps in matcher cannot be carried over" in command.err
    assert contents() == before


def test_its_rebuilt_report_has_the_score_that_it_stored(stored):
    assert splitrange("report", run := stored / "run").status == 0
    assert f"{read_result(run)['target']['accuracy']:.1%}" in (run / "report.html").read_text("utf-8")
