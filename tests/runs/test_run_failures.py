"""Runs that are refused, fail or are stopped. Each must say why, and leave no process behind."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from command import pid_of, read_result, read_rounds, run_arguments, splitrange, started, wait_until
from splitrange.errors import InputError
from splitrange_orchestrator.results.folder import RunFolder
from tools import lacking

ENDLESS = {"rounds": 9999}


def test_bad_settings_exit_2_with_every_problem_and_before_torch_is_imported(tmp_path):
    mistakes = {"model.cutt": 3, "train.lr": "nan", "model.cut": 14, "data.train_samples": 7000}
    command = splitrange(*run_arguments(tmp_path / "out", mistakes), environment={"PYTHONPROFILEIMPORTTIME": "1"})
    assert command.status == 2
    listed = [line.split()[1] for line in command.err.splitlines() if line.startswith("  - ")]
    assert sorted(listed) == sorted(mistakes)
    assert " torch" not in command.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "dmeo"], "neither a file nor a preset"),
        (["run", "--metrics", "9090"], "write HOST:PORT"),
        (["run", "--services", "absent.toml"], "absent.toml cannot be read"),
        (["presets", "dmeo"], "not a preset"),
        (["serve", "orchestrator", "--credentials", "."], "not a service's role"),
        (["serve", "client", "--credentials", "."], "`splitrange certificates` makes"),
    ],
)
def test_bad_arguments_exit_2_with_their_cause(tmp_path, arguments, cause):
    command = splitrange(*arguments, cwd=tmp_path)
    assert (command.status, list(tmp_path.iterdir())) == (2, [])
    assert cause in command.err


def test_a_service_refuses_another_roles_certificate_and_a_taken_port(tmp_path):
    splitrange("certificates", "--out", tmp_path)
    assert (tmp_path / "aggregator" / "key.pem").stat().st_mode & 0o077 == 0
    command = splitrange("serve", "client", "--credentials", tmp_path / "aggregator")
    assert (command.status, "the certificate of aggregator" in command.err) == (2, True)
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        command = splitrange("serve", "aggregator", "--credentials", tmp_path / "aggregator", "--listen", address)
    assert (command.status, "the port is taken" in command.err) == (1, True)


def test_a_run_overwrites_nothing(tmp_path):
    (tmp_path / "result.json").write_text("another run's")
    for out in (tmp_path, tmp_path / "result.json", tmp_path / "result.json" / "inside"):
        command = splitrange(*run_arguments(out))
        assert (command.status, str(out) in command.err) == (2, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("result.json", "another run's")]


def test_runs_that_start_together_never_share_a_folder(tmp_path):
    RunFolder(tmp_path / "out")
    with pytest.raises(InputError, match="not an empty folder"):
        RunFolder(tmp_path / "out")


def test_training_that_diverges_fails_with_that_cause_and_no_scores(services, tmp_path):
    command = splitrange(*run_arguments(tmp_path, {"train.lr": 1e9}), "--services", services.file)
    assert command.status == 1
    assert "training diverged" in command.err
    assert "train.lr" in command.err
    assert (read_result(tmp_path)["status"], read_result(tmp_path)["target"]) == ("failed", None)


@pytest.mark.parametrize(
    ("number", "moment"),
    [(signal.SIGINT, "logs/forkserver.log"), (signal.SIGINT, "rounds.jsonl"), (15, "rounds.jsonl")],
)
def test_a_signal_stops_the_services_and_marks_the_run(tmp_path, number, moment):
    (keys := tmp_path / "temporary").mkdir()
    with started(*run_arguments(out := tmp_path / "out", ENDLESS), environment={"TMPDIR": str(keys)}) as run:
        wait_until((out / moment).exists)
        for _ in range(2):  # as a terminal sends it, and as often as an impatient user does
            os.killpg(run.process.pid, number)
        assert run.finish().status == 128 + number
        assert run.processes() == []
    assert "Traceback" not in run.err
    assert (read_result(out)["status"], read_result(out)["rounds"]) == ("interrupted", len(read_rounds(out)))
    assert list(keys.rglob("*.pem")) == []


SIGNALS_AT_EVERY_WRITE = """
import os, sys
from splitrange_orchestrator.__main__ import main
from splitrange_orchestrator.results.folder import RunFolder
number, write = int(sys.argv.pop(1)), RunFolder.write
RunFolder.write = lambda *arguments: (os.kill(os.getpid(), number), write(*arguments), os.kill(os.getpid(), number))
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_before_and_after_the_rounds_leave_the_run_marked(tmp_path, number):
    """They come as the folder is first written, and again as the interruption is."""
    command = [sys.executable, "-c", SIGNALS_AT_EVERY_WRITE, *map(str, [number, *run_arguments(tmp_path)])]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (ended.returncode, read_result(tmp_path)["status"]) == (128 + number, "interrupted")
    assert ended.stderr.startswith(f"The run was interrupted by {number.name}. To go on")


def test_a_signal_cuts_the_floors_training_short(tmp_path):
    with started(*run_arguments(tmp_path, {"attack.offline_steps": 1_000_000})) as run:
        wait_until((tmp_path / "surrogate.safetensors").exists)
        time.sleep(0.5)
        run.process.send_signal(signal.SIGINT)
        assert run.finish().status == 130
    assert "Traceback" not in run.err


def test_services_do_not_outlive_a_killed_orchestrator_even_if_frozen(tmp_path):
    with started(*run_arguments(tmp_path, ENDLESS)) as run:
        wait_until(lambda: read_rounds(tmp_path))
        assert len(run.processes()) == 9
        for frozen in (pid := pid_of(tmp_path, "aggregator"), psutil.Process(pid).ppid()):
            os.kill(frozen, signal.SIGSTOP)
        run.process.kill()
        wait_until(lambda: not run.processes())


def test_a_closed_pipe_stops_the_services(tmp_path):
    with started(*run_arguments(tmp_path, ENDLESS)) as run:
        wait_until(lambda: read_rounds(tmp_path))
        run.process.stdout.close()
        assert run.process.wait(240) == 1
        assert run.processes() == []
    assert "its output was closed" in read_result(tmp_path)["error"]
    assert read_result(tmp_path)["status"] == "failed"


def test_output_that_cannot_be_written_from_the_first_line_fails_the_run(tmp_path):
    with Path("/dev/full").open("w") as full, started(*run_arguments(tmp_path), stdout=full) as run:
        assert run.finish().status != 0
    assert (read_result(tmp_path)["status"], "No space left" in read_result(tmp_path)["error"]) == ("failed", True)


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], capture_output=True).returncode:
        lacking("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(2**23))
    return disk / "filler"


@pytest.mark.tools
@pytest.mark.slow
def test_a_full_disk_is_recorded_and_the_run_can_be_given_again_or_resumed(small_disk):
    arguments, filler = run_arguments(out := small_disk / "out", {"rounds": 60}), fill(small_disk)
    command = splitrange(*arguments)
    assert (command.status, "No space left" in command.err) == (1, True)
    filler.unlink()
    with started(*arguments) as run:
        wait_until(lambda: read_rounds(out))
        fill(small_disk)
        assert run.finish().status == 1
    assert (read_result(out)["status"], "No space left" in read_result(out)["error"]) == ("failed", True)
    filler.unlink()
    assert splitrange("resume", out).status == 0


@pytest.mark.parametrize("words", [["run"], ["run", "--dry-run"], ["sweep"], ["audit"]], ids=" ".join)
def test_settings_that_cannot_fit_in_memory_are_refused_with_what_to_lower(tmp_path, words):
    settings = [
        "--set=model.name=resnet50",
        "--set=data.size=64",
        "--set=clients.count=400",
        "--set=train.batch_size=999",
    ]
    command = splitrange(*words, *settings, "--set=attack.name=none", "--out", tmp_path / "out")
    assert (command.status, "of memory, and there is" in command.err, list(tmp_path.iterdir())) == (2, True, [])
    assert "lower train.batch_size" in command.err
    assert ("model.cut" in command.out) == ("--dry-run" in words)


def test_a_kill_while_the_services_start_leaves_no_key(tmp_path):
    with started(*run_arguments(tmp_path / "out", ENDLESS), environment={"TMPDIR": str(tmp_path)}) as run:
        while not (tmp_path / "out" / "prometheus-targets.json").exists():
            assert run.process.poll() is None
            assert not list(tmp_path.rglob("*.pem"))
        run.process.kill()
    assert not [it for it in tmp_path.rglob("*") if it.is_file() and b"PRIVATE KEY" in it.read_bytes()]


def test_a_surrogate_that_diverges_blames_the_attacks_rate(services, tmp_path):
    arguments = run_arguments(tmp_path, {"attack.name": "emgan-plus", "attack.matching_lr": 1e12})
    command = splitrange(*arguments, "--services", services.file)
    assert (command.status, "attack.matching_lr" in command.err, "train.lr" in command.err) == (1, True, False)
