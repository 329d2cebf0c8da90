"""Run folders that released versions wrote, without their logs. Those before 0.6.0 lack their models too."""

import json
import re
import shutil
import tarfile
import tomllib
from pathlib import Path

import pytest

from command import read_csv, read_result, read_rounds, splitrange
from splitrange.settings.loading import flatten
from splitrange_orchestrator.audit.records import Audit
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.results.records import Result, RoundRecord

FOLDERS = sorted(Path(__file__).parents[1].joinpath("released").glob("*/"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda it: it.name)
def test_a_released_run_folder_opens_whole(folder):
    lines = (folder / "rounds.jsonl").read_text("utf-8").splitlines()
    for kind, text in [(Result, (folder / "result.json").read_text("utf-8")), *((RoundRecord, it) for it in lines)]:
        assert kind.model_validate_json(text).model_dump(exclude_unset=True) == json.loads(text)
    written = flatten(tomllib.loads((folder / "settings.toml").read_text("utf-8")))
    read = flatten(prepare(str(folder / "settings.toml"), []).settings.model_dump(mode="json"))
    assert {key: read[key] for key in written} == written


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda it: it.name)
def test_its_report_is_rebuilt_with_every_image_that_it_had(folder, tmp_path):
    def images():
        return re.findall("<img [^>]*>", report.read_text("utf-8")) if report.exists() else []

    report = shutil.copytree(folder, tmp_path / "run") / "report.html"
    before = images()
    assert splitrange("report", report.parent).status == 0
    assert images() == before
    assert f"{read_result(folder)['target']['accuracy']:.1%}" in report.read_text("utf-8")


def test_runs_of_all_versions_are_compared_under_a_caution(tmp_path):
    assert "differ in version" in splitrange("report", *FOLDERS, "--out", tmp_path).out
    compared = sorted(float(row["target.accuracy"]) for row in read_csv(tmp_path / "runs.csv"))
    assert compared == sorted(read_result(folder)["target"]["accuracy"] for folder in FOLDERS)


@pytest.fixture
def stored(tmp_path):
    """What 0.6.0 wrote: the folders `run`, `stopped`, `sweep` and `audit`."""
    with tarfile.open(Path(__file__).parents[1].joinpath("released") / "0.6.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_every_record_of_0_6_0_is_read_whole(stored):
    files = [(Result, it) for it in stored.rglob("result.json")] + [(Audit, stored / "audit" / "audit.json")]
    assert len(files) == 9
    for kind, file in files:
        read = kind.model_validate_json(text := file.read_text("utf-8"))
        assert read.model_dump(mode="json", exclude_unset=True) == json.loads(text)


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


def test_a_run_that_it_stopped_goes_on_from_its_checkpoint(stored):
    finished = read_rounds(stored / "stopped")
    assert "Going on from round 3" in splitrange("resume", stored / "stopped").out
    assert read_rounds(stored / "stopped")[:3] == finished
    assert read_result(stored / "stopped")["target"]["accuracy"] > 0.6
