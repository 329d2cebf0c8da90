"""`splitrange sweep` on real runs."""

import shutil
import signal
import statistics

import pytest

from command import read_csv, read_result, read_rounds, splitrange, started, wait_until
from live import assignments

SETTINGS = {"rounds": 8, "checkpoint.seconds": 0, "encryption.fraction": 0}


def arguments(out, *more, changes=SETTINGS):
    return ["sweep", *(f"--set={it}" for it in assignments(changes)), "--out", out, "--jobs=1", *more]


def folders(out):
    return sorted(out.glob("runs/*"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """By two invocations at once."""
    out = tmp_path_factory.mktemp("shared") / "out"
    with started(*arguments(out, "--seeds=2")) as first, started(*arguments(out, "--seeds=2")) as second:
        return out, [first.finish(), second.finish()]


def test_two_invocations_never_take_the_same_run_and_both_end_with_the_whole_table(shared):
    out, commands = shared
    assert [(it.status, it.err) for it in commands] == [(0, "")] * 2
    assert sum(it.out.count("done in") for it in commands) == len(folders(out)) == 2
    assert all(" ± " in it.out and "Not finished" not in it.out for it in commands)
    scores = [read_result(folder)["extraction"]["fidelity"] for folder in folders(out)]
    (row,) = read_csv(out / "sweep.csv")
    found = [float(row[f"extraction.fidelity_{it}"]) for it in ("mean", "deviation")]
    assert found == pytest.approx([statistics.mean(scores), statistics.stdev(scores)])


@pytest.mark.slow
def test_a_sweep_that_is_stopped_and_killed_ends_with_the_table_of_an_undisturbed_one(shared, tmp_path):
    out = tmp_path / "out"
    for seed, number in enumerate([signal.SIGTERM, signal.SIGKILL]):
        with started(*arguments(out, "--seeds=2")) as command:
            wait_until(lambda seed=seed: any(read_rounds(it)[2:] for it in folders(out)[seed:]))
            command.process.send_signal(number)
            assert command.finish().status in (143, -9)
            wait_until(lambda: not command.processes())
        assert read_result(folders(out)[seed])["status"] != "completed"
    assert splitrange(*arguments(out, "--seeds=2")).status == 0
    assert (out / "sweep.csv").read_bytes() == (shared[0] / "sweep.csv").read_bytes()
    assert [read_result(it)["resumed"] for it in folders(out)] == [1, 1]
    for ours, theirs in zip(folders(out), folders(shared[0]), strict=True):
        assert (ours / "surrogate.safetensors").read_bytes() == (theirs / "surrogate.safetensors").read_bytes()


def test_a_finished_sweep_runs_nothing_even_when_moved_and_renamed_and_needs_no_torch(shared, tmp_path):
    out = shutil.copytree(shared[0], tmp_path / "moved")
    again = splitrange(*arguments(out, "--seeds=2", "--variant=<b>=1+1:"), environment={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (again.status, "with 2 done" in again.out, " torch\n" in again.err) == (0, True, False)
    assert [it.name for it in folders(out)] == [it.name for it in folders(shared[0])]
    more = splitrange(*arguments(out, "--seeds=2", "--vary=train.momentum=0.9,0.5", "--set=seed=1", "--dry-run"))
    assert [line.split()[0] for line in more.out.splitlines()[1:]] == ["completed", "new", "new", "new"]


def test_a_sweep_that_must_start_again_says_why_and_keeps_its_tables(shared, tmp_path):
    out = shutil.copytree(shared[0], tmp_path / "out")
    command = splitrange(*arguments(out, changes=SETTINGS | {"rounds": 1}))
    assert "1 finished run must be played again, as this has changed: rounds (8 to 1)." in command.out
    assert (out / "earlier/1/sweep.csv").read_bytes() == (shared[0] / "sweep.csv").read_bytes()
    assert len(folders(out)) == 3


FRAGILE = """
from splitrange.defences.reply import ReplyDefence
class Fragile(ReplyDefence):
    def end_step(self):
        1 / (self.options.beta - 1)
"""


@pytest.mark.slow
def test_a_failed_run_stops_no_other_and_is_never_hidden(tmp_path):
    (file := tmp_path / "fragile.py").write_text(FRAGILE)
    changes = {"defence.reply": f"{file}:Fragile", "rounds": 1, "encryption.fraction": 0}
    command = splitrange(*arguments(out := tmp_path / "out", "--vary=defence.beta=1,2", changes=changes))
    assert command.status == 1
    assert all(words in command.err for words in ("1 of 2 runs", "defence.beta=1, seed 0", "fragile.py, line 5"))
    assert [(row["seeds"], row["target.accuracy_mean"] != "") for row in read_csv(out / "sweep.csv")] == [
        ("0", False),
        ("1", True),
    ]
    assert "leave out 1 failed run" in (out / "report.html").read_text("utf-8")


def test_a_folder_with_other_files_is_refused_and_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    assert splitrange(*arguments(tmp_path)).status == 2
    assert [it.name for it in tmp_path.iterdir()] == ["thesis.tex"]
