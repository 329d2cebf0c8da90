"""`splitrange_orchestrator.run`."""

import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
import torchvision

import own_models
from command import PATIENCE_SECONDS, pid_of, read_csv, read_result, read_rounds, wait_until
from live import SMALL
from splitrange.models import own
from splitrange_orchestrator import InputError, RunError, run, run_async
from splitrange_orchestrator.experiment.python_objects import with_objects_saved

QUIET = """
from splitrange.defences.reply import ReplyDefence
class Quiet(ReplyDefence):
    def reply(self, batch, gradient):
        return None
"""


async def test_it_runs_inside_a_running_loop_with_the_callers_modules(tmp_path, monkeypatch, capsys):
    (tmp_path / "quiet_replies.py").write_text(QUIET)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGINT)
    result = run("demo", SMALL | {"seed": np.int64(3), "defence": {"reply": "quiet_replies:Quiet"}})
    assert result.folder.parent == tmp_path / "runs"
    assert result.model_dump(mode="json") == read_result(result.folder)
    assert (result.dispatch.honest_withheld, [it.round for it in result.history]) == (1, [1, 2])
    assert "seed 3." in capsys.readouterr().out
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_trained_module_and_arrays_in_hand_are_scored_as_they_are(tmp_path, stripes):
    (x, y), (tests, answers) = ((stripes[f"x_{it}"], stripes[f"y_{it}"]) for it in ("train", "test"))
    x, tests = (torch.from_numpy(it).permute(0, 3, 1, 2) / 255 for it in (x, tests))
    model = torchvision.models.shufflenet_v2_x0_5(num_classes=3)
    model.train()(x)
    keys = {"model.name": model, "data.source": (x, y, tests, answers), "data.mean": 0, "data.deviation": 1}
    sizes = {"data.size": 12, "data.train_samples": 60, "data.test_samples": 30, "encryption.fraction": 0, "rounds": 1}
    result = run("demo", SMALL | sizes | keys, tmp_path, quiet=True)
    assert [int(it["round_0"]) for it in read_csv(result.folder / "predictions.csv")] == model.eval()(tests).argmax(
        1
    ).tolist()


@pytest.mark.parametrize("name", ["Homemade", "plain", "vit", "torchvision_vit", "weight_normed", "frozen"])
def test_a_module_in_hand_is_built_again_without_its_weights(name):
    model = getattr(own_models, name)(10).eval()
    values = with_objects_saved({"model": {"name": model}})
    again, images = own.as_given(values["model.name"], 10).eval(), torch.randn(2, 3, 16, 16)
    for ours, theirs in zip(again.parameters(), model.parameters(), strict=True):
        assert ours.requires_grad == theirs.requires_grad
        assert ours.dim() == 1 or not torch.equal(ours, theirs)
    again.load_state_dict(model.state_dict())
    images = images[:, :1] if isinstance(model, torch.nn.Sequential) else images
    torch.testing.assert_close(again(images), model(images))


def test_only_a_module_that_is_plainly_new_loses_its_weights():
    torch.manual_seed(0)
    model = own_models.plain(10).eval()
    assert "model.weights" not in with_objects_saved({"model.name": model})
    model(torch.randn(4, 1, 16, 16)).sum().backward()
    torch.optim.SGD(model[-1].parameters(), 0.1).step()  # the head alone, with batch norm frozen
    assert "model.weights" in with_objects_saved({"model.name": model})


def test_a_class_that_exists_only_in_the_notebook_is_refused_with_the_mend():
    net = type("Net", (torch.nn.Identity,), {"__module__": "__main__"})
    for keys in ({"model.name": torch.nn.Sequential(net())}, {"defence.client": net}):
        with pytest.raises(InputError, match=r"Net exists only in this notebook.*%%writefile"):
            run("demo", keys)


def test_a_run_has_completed_whatever_is_written_after_its_end(tmp_path):
    """The resource tracker reports the lock once the run's process has gone."""
    (tmp_path / "locking.py").write_text(QUIET + "import multiprocessing\nLOCK = multiprocessing.Lock()")
    result = run("demo", SMALL | {"defence.reply": f"{tmp_path}/locking.py:Quiet"}, tmp_path / "out")
    assert result.status == "completed"


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"model.cut": 14, "roundz": 1}, "(?s)roundz.*model.cut = 14"),
        (["rounds"], "KEY=VALUE"),
        ({"seed": None}, "as text"),
    ],
)
def test_bad_settings_raise_and_write_nothing(tmp_path, overrides, words):
    with pytest.raises(InputError, match=words):
        run("demo", overrides, tmp_path / "out")
    assert not (tmp_path / "out").exists()


async def test_a_failed_run_raises_its_cause(tmp_path):
    with pytest.raises(RunError, match="training diverged"):
        await run_async("demo", SMALL | {"train.lr": 1e9}, tmp_path, quiet=True)


def test_an_interrupt_stops_the_services_before_it_is_raised(tmp_path):
    code = f"from splitrange_orchestrator import run; run('demo', {SMALL | {'rounds': 9999}}, {str(tmp_path)!r})"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as caller:
        wait_until(lambda: read_rounds(tmp_path))
        caller.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in caller.communicate(timeout=PATIENCE_SECONDS)[1]
    assert read_result(tmp_path)["status"] == "interrupted"
    assert not psutil.pid_exists(pid_of(tmp_path, "aggregator"))


def test_the_package_offers_its_names_without_loading_torch():
    names = "CompletedRun, InputError, RunError, run, run_async"
    code = f"import sys; from splitrange_orchestrator import {names}; print('torch' in sys.modules, run.__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False run\n"
