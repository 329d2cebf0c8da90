"""Run folders that released versions wrote, without their models and logs."""

import json
import tomllib
from pathlib import Path

import pytest

from splitrange.settings.loading import flatten
from splitrange_orchestrator.experiment import prepare
from splitrange_orchestrator.records import Result, RoundRecord


@pytest.mark.parametrize("folder", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda it: it.name)
def test_a_released_run_folder_opens_whole(folder):
    lines = (folder / "rounds.jsonl").read_text("utf-8").splitlines()
    for kind, text in [(Result, (folder / "result.json").read_text("utf-8")), *((RoundRecord, it) for it in lines)]:
        assert kind.model_validate_json(text).model_dump(exclude_unset=True) == json.loads(text)
    written = flatten(tomllib.loads((folder / "settings.toml").read_text("utf-8")))
    read = flatten(prepare(str(folder / "settings.toml"), []).settings.model_dump(mode="json"))
    assert {key: read[key] for key in written} == written
