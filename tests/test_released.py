"""Run folders that released versions wrote, without their models and logs."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from command import read_csv, read_result, splitrange
from splitrange.settings.loading import flatten
from splitrange_orchestrator.experiment import prepare
from splitrange_orchestrator.records import Result, RoundRecord

FOLDERS = sorted(Path(__file__).with_name("released").iterdir())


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
