"""Runs that are stopped, killed or damaged, and then resumed."""

import shutil
import signal

import pytest
import torch

from command import outcome, read_result, read_rounds, run_arguments, splitrange, started, wait_until
from splitrange.defences.privacy import epsilon
from splitrange.settings.defence_options import PrivacyOptions
from splitrange_orchestrator.runner.contract import start_again

# Every kind of party has state here.
BUSY = {"rounds": 10, "checkpoint.seconds": 0, "attack.name": "emgan-plus"}
BUSY |= {"defence.reply": "loss-dispatch", "defence.client": "l1", "encryption.fraction": 0.3, "data.crop": 1}


def stop_after(out, changes, rounds, number=signal.SIGKILL):
    with started(*run_arguments(out, changes)) as run:
        wait_until(lambda: len(read_rounds(out)) >= rounds)
        run.process.send_signal(number)
        run.finish()
        wait_until(lambda: not run.processes())
    return run


def without_times(out):
    return [
        {key: it for key, it in record.items() if "seconds" not in key and key != "bytes"}
        for record in read_rounds(out)
    ]


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    stop_after(out := tmp_path_factory.mktemp("killed"), BUSY, 4)
    return out


def test_a_killed_run_with_a_damaged_checkpoint_ends_as_an_undisturbed_one(services, killed, tmp_path):
    services.run(undisturbed := tmp_path / "undisturbed", BUSY | {"checkpoint.seconds": 9999})
    out = shutil.copytree(killed, tmp_path / "moved")
    *_, older, newest = sorted((out / "checkpoints").glob("round-*"))
    content = bytearray((file := newest / "split-server.safetensors").read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with (out / "rounds.jsonl").open("a") as lines:
        lines.write('{"round": ')
    assert not list(out.rglob("key-service.safetensors"))
    resumed = splitrange("resume", out)
    assert (resumed.status, resumed.err) == (0, "")
    assert f"{newest} is damaged" in resumed.out
    assert f"Going on from round {int(older.name.split('-')[1])}." in resumed.out
    assert outcome(out) == outcome(undisturbed)
    assert without_times(out) == without_times(undisturbed)
    assert (read_result(out)["resumed"], list((out / "checkpoints").iterdir())) == (1, [])
    assert "already complete" in splitrange("resume", out).out


@pytest.mark.parametrize(
    "changes",
    [
        {"server.schedule": "v1", "defence.reply": "peer-check", "clients.per_round": 3},
        {"train.frozen_rounds": 2, "train.optimiser": "adam", "attack.early_learner": "false"},
        {"mode": "federated", "attack.name": "none", "defence.client": "outpost", "encryption.fraction": 0.2},
    ],
    ids=["v1", "frozen", "federated"],
)
async def test_other_kinds_of_run_can_be_resumed_after_any_round(services, changes):
    async def last_model(is_resumed):
        async with services.configured({"rounds": 3} | changes) as run:
            for number in (1, 2, 3):
                _, model = await run.play(number)
                if is_resumed:
                    await start_again(run.federation, run.setups)
            return model

    torch.testing.assert_close(await last_model(True), await last_model(False), rtol=0, atol=0)


def test_changed_settings_are_refused_and_nothing_is_lost(killed, tmp_path):
    out = shutil.copytree(killed, tmp_path / "run")
    (out / "settings.toml").write_text(
        (out / "settings.toml").read_text("utf-8").replace("lr = 0.02", "lr = 0.03"), "utf-8"
    )
    before = {file: file.read_bytes() for file in out.rglob("*") if file.is_file()}
    refused = splitrange("resume", out)
    assert (refused.status, "have changed since" in refused.err) == (2, True)
    assert {file: file.read_bytes() for file in before} == before
    assert "no run's folder" in splitrange("resume", tmp_path).err


def test_a_running_folder_is_left_alone_and_replayed_rounds_cost_privacy(services, tmp_path):
    private = {"mode": "federated", "model.name": "mlp", "defence.client": "dp", "rounds": 20, "train.lr": 1e-3}
    with started(*run_arguments(tmp_path, private | {"defence.dp_clip": 1e-3, "encryption.fraction": 0})) as run:
        wait_until(lambda: read_rounds(tmp_path))
        run.process.send_signal(signal.SIGSTOP)
        assert "is still running" in splitrange("resume", tmp_path).err
        for number in (signal.SIGTERM, signal.SIGCONT):
            run.process.send_signal(number)
        assert f"splitrange resume {tmp_path}" in run.finish().err
    spent = read_result(tmp_path)["rounds"] + 1
    assert "starts again" in services.command("resume", tmp_path)
    privacy = read_result(tmp_path)["privacy"]
    assert (privacy["uploads"], privacy["epsilon"]) == (20 + spent, epsilon(PrivacyOptions(), 20 + spent))


ITERATING = """
import itertools
from splitrange.defences.reply import ReplyDefence
class Iterating(ReplyDefence):
    def begin_round(self, roster):
        self.turns = itertools.count()
"""


def test_a_run_that_can_have_no_checkpoint_says_why_once_and_completes(services, tmp_path):
    (file := tmp_path / "iterating.py").write_text(ITERATING)
    printed = services.run(tmp_path / "out", {"defence.reply": f"{file}:Iterating", "checkpoint.seconds": 0})
    assert printed.count("Iterating keeps turns; give Iterating state_dict and load_state_dict") == 1


LOSSY = """
from splitrange.extraction.linear_head import LinearHead
class Lossy(LinearHead):
    def load_state_dict(self, state):
        self._steps = state["steps"]
"""


def test_a_thief_that_has_lost_its_copy_does_not_go_on_as_if_it_had_not(tmp_path):
    (file := tmp_path / "lossy.py").write_text(LOSSY)
    keys = {"model.name": "convnet", "model.width": 8, "model.cut": 3, "train.steps_per_round": 40, "rounds": 999}
    keys |= {"attack.name": f"{file}:Lossy", "checkpoint.seconds": 0, "encryption.fraction": 0}
    stop_after(out := tmp_path / "run", keys, 4)
    command = splitrange("resume", out)
    assert (command.status, "the surrogate had" in command.err, read_result(out)["theft"]) == (1, True, None)
    assert list((out / "checkpoints").glob("round-*"))
