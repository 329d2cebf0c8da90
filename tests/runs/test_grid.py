"""What a sweep would run, without running it."""

import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from splitrange.errors import InputError
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.launch.slots import Slots
from splitrange_orchestrator.studies import STUDIES, study_as_toml
from splitrange_orchestrator.sweep.grid import read_grid
from splitrange_orchestrator.sweep.plan import cells_of_shard, check_cells, check_for_elsewhere, plan_cells, read_shard


def grid_of(source="demo", *, sets=(), vary=(), variants=(), seeds=None, against=None):
    return read_grid(str(source), sets, vary, variants, seeds, against)


def fingerprint(*assignments):
    (cell,) = plan_cells(grid_of(sets=assignments))
    return cell.fingerprint


def test_variants_are_crossed_with_the_grid_and_seeds_count_up_from_the_first():
    grid = grid_of(
        sets=["seed=7", "rounds=3"],
        vary=["defence.client=none, [l1,noise],", "train.lr_drops=[0.5, 0.8]"],
        variants=["plain", "long: rounds=9 'attack.alpha_data_free=[0.1, 0.2]'"],
        seeds=2,
    )
    cells = plan_cells(grid)
    assert [(it.settings.seed, it.settings.rounds, it.settings.defence.client) for it in cells] == [
        (seed, rounds, client) for seed in (7, 8) for rounds in (3, 9) for client in ((), ("l1", "noise"))
    ]
    assert cells[3].name == "long, defence.client=[l1,noise], train.lr_drops=[0.5,0.8], seed 7"
    assert grid.notes == ["--set rounds does not apply to the variants that set it themselves: long."]


def test_varied_seeds_are_one_row():
    cells = plan_cells(grid_of(vary=["seed=42,7"]))
    assert [(it.variant.name, it.settings.seed) for it in cells] == [("demo", 42), ("demo", 7)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"vary": ["model.cut"]}, "write it as KEY=A,B,C"),
        ({"vary": ["model.cut="]}, "no values"),
        ({"vary": ["model.cut=3,3"]}, "a value twice"),
        ({"vary": ["model.cut=3", "model.cut=4"]}, "already set or varied"),
        ({"vary": ["model.cut=3,4"], "sets": ["model.cut=5"]}, "already set or varied"),
        ({"vary": ["model.cutt=3,4"]}, "^model.cutt is not a setting; did you mean model.cut"),
        ({"vary": ["model.cut=3,14"]}, "^in model.cut=14: model.cut = 14"),
        ({"vary": ["seed=1,2"], "seeds": 2}, "keep one of them"),
        ({"vary": ["seed=1,x"]}, "seed = 'x'"),
        ({"vary": ["rounds=1,2"], "variants": ["a: rounds=3"]}, "the variant a sets it too"),
        ({"variants": ["rounds=3"]}, "NAME: KEY=VALUE"),
        ({"variants": ["a: 'open"]}, "NAME: KEY=VALUE"),
        ({"variants": ["a", "a"]}, "two variants are called a"),
        ({"variants": ["a: rounds=1"], "sets": ["rounds=2"]}, "would change nothing"),
        ({"variants": ["a", "b"], "against": "c"}, "one of: a; b"),
        ({"vary": ["rounds=1,2"], "seeds": 10**9}, "the limit is 10,000"),
        ({"sets": ["data.source=absent.npz"]}, "no such file"),
        ({"sets": ["attack.name=absent.py:Mine"]}, "there is no file"),
        ({"source": "emgan-ladder"}, "splitrange studies"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(arguments, words):
    with pytest.raises(InputError, match=words):
        check_cells(plan_cells(grid_of(**arguments)))


def test_a_file_names_its_own_mistakes_and_is_no_single_run(tmp_path):
    (file := tmp_path / "mine.toml").write_text("[sweep]\nseed = 3\nvariants.a = 1\n")
    with pytest.raises(InputError, match=r"(?s)sweep\.variants\.a: .*sweep\.seed: there is no such key"):
        grid_of(file)
    for source in (str(file), STUDIES[0]):
        with pytest.raises(InputError, match="start it with: splitrange sweep"):
            prepare(source, [])


def test_a_files_paths_are_its_own_whatever_the_working_folder(tmp_path):
    (tmp_path / "base.toml").write_text("rounds = 5\nmodel.weights = 'a.pth'")
    text = '[sweep]\nbase = "base.toml"\nvary.data.source = ["x.npz"]\nvariants."v 0.1".attack.name = "my.py:A"\n'
    (tmp_path / "mine.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (variant,) = grid_of(tmp_path / "mine.toml").variants()
    assert variant.name == "v 0.1, data.source=x.npz"
    paths = {"model.weights": "a.pth", "data.source": "x.npz", "attack.name": "my.py:A"}
    assert variant.values == {"rounds": 5} | {key: str(tmp_path / name) for key, name in paths.items()}


@pytest.mark.parametrize("study", STUDIES)
def test_a_study_is_sound_and_prints_as_a_file_with_the_same_rows(study, tmp_path):
    (file := tmp_path / f"{study}.toml").write_text(study_as_toml(study), "utf-8")
    grid = grid_of(study)
    rows = list(grid.variants())
    assert list(grid_of(file).variants()) == rows
    assert len(set(check_for_elsewhere(grid))) == len(rows)
    assert study.endswith("-small") or grid.published.keys() <= {row.name for row in rows}


@given(count=st.integers(1, 9), first=st.sampled_from([0, 1]))
def test_shards_take_every_run_once_whether_they_count_from_0_or_1(count, first):
    cells = plan_cells(grid_of(variants=["a", "the same as a", "b: rounds=2"], seeds=2))
    shards = [cells_of_shard(cells, read_shard(f"{first + it}/{count}")) for it in range(count)]
    assert sorted(cell.fingerprint for shard in shards for cell in shard) == sorted({it.fingerprint for it in cells})
    assert max(map(len, shards)) - min(map(len, shards)) <= 1


@pytest.mark.parametrize("text", ["3/2", "1/0", "-1/2", "1", "/4", "a/b"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(InputError, match="write it as I/N"):
        read_shard(text)


def test_a_fingerprint_follows_the_settings_that_decide_a_result():
    assert fingerprint() == fingerprint("train.momentum=0.9", "deadline_seconds=9", "checkpoint.seconds=0")
    assert len({fingerprint(), fingerprint("seed=1"), fingerprint("train.momentum=0.8")}) == 3


@pytest.mark.parametrize("key", ["data.source", "model.weights", "attack.auxiliary"])
def test_a_fingerprint_follows_a_files_contents_and_not_its_place(tmp_path, stripes, key):
    np.savez(file := tmp_path / "a.npz", **stripes)
    before = fingerprint(attack := "attack.name=gm-me", f"{key}={file}")
    assert fingerprint(attack, f"{key}={shutil.copy(file, tmp_path / 'b.npz')}") == before
    stripes["x_test"][0, 0, 0, 0] += 1
    np.savez(file, **stripes)
    assert fingerprint(attack, f"{key}={file}") != before


def test_a_fingerprint_follows_the_images_that_a_table_lists(tmp_path):
    for number in range(10):
        Image.new("L", (8, 8), number).save(tmp_path / f"{number}.png")
    (table := tmp_path / "images.csv").write_text("path,label\n" + "".join(f"{it}.png,{it % 2}\n" for it in range(10)))
    before = fingerprint(f"data.source={table}")
    os.utime(tmp_path / "3.png", (0, 0))
    assert fingerprint(f"data.source={table}") == before
    Image.new("L", (8, 8), 99).save(tmp_path / "3.png")
    assert fingerprint(f"data.source={table}") != before


PLUG_IN = """
from splitrange.defences.reply import ReplyDefence
class Mine(ReplyDefence):
    def end_step(self):
        from parts import near
"""


@pytest.mark.parametrize("name", ["{}/my_defence.py:Mine", "my_defence:Mine"])
def test_a_fingerprint_follows_all_the_code_that_a_plug_in_imports_and_no_other(tmp_path, monkeypatch, name):
    (tmp_path / "parts").mkdir()
    files = {"my_defence.py": PLUG_IN, "parts/near.py": "from .far import x", "parts/far.py": "x = 1", "other.py": ""}
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    found = [fingerprint(assignment := f"defence.reply={name.format(tmp_path)}")]
    for file, text in files.items():
        (tmp_path / file).write_text(f"{text}\n# changed")
        found.append(fingerprint(assignment))
    assert [found.index(it) for it in found] == [0, 1, 2, 3, 3]


async def test_runs_side_by_side_get_equal_cores_and_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr("splitrange_orchestrator.launch.slots.usable_cores", lambda: 13)
    slots = Slots(3, ["4", "7"])
    async with slots.take() as first, slots.take() as second:
        async with slots.take() as third:
            assert [it["CUDA_VISIBLE_DEVICES"] for it in (first, second, third)] == ["4", "7", "4"]
        async with slots.take() as fourth:
            assert (fourth, fourth["LOKY_MAX_CPU_COUNT"]) == (third, "4")
