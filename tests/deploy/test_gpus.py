"""What happens where a GPU is wanted and none will do. No test here computes on one."""

import json
import subprocess
import sys

import pytest
import torch
import yaml

from command import splitrange
from deployments import deploy
from splitrange.compute import Compute
from splitrange.compute.gpus import gpu_problem

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@without_gpu
def test_a_party_that_was_given_a_gpu_and_sees_none_does_not_start(tmp_path):
    services = yaml.safe_load((deploy("compose", tmp_path / "a", "--gpus=1") / "compose.yaml").read_text())["services"]
    assert all(("--gpu" in it.get("command", ())) == ("deploy" in it) for it in services.values())
    splitrange("certificates", "--out", tmp_path / "keys")
    command = splitrange("serve", "client", "--credentials", tmp_path / "keys" / "client-0", "--gpu")
    assert (command.status, gpu_problem() in command.err) == (2, True)
    sweep = deploy("k8s", tmp_path / "b", "--gpus=1", "--seeds=2")
    assert '"train.device" = "cuda"' in json.dumps(list(yaml.safe_load_all((sweep / "job.yaml").read_text()))).replace(
        "\\", ""
    )


@without_gpu
@pytest.mark.skipif(torch.version.cuda is None, reason="torch is for CPUs alone")
def test_auto_passes_over_a_card_that_torch_sees_and_cannot_compute_on(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "cannot compute on its GPU" in gpu_problem()
    assert Compute.choose("auto", "float32").device.type == "cpu"


def test_float32_convolutions_keep_all_their_bits(monkeypatch):
    for name in ("allow_tf32", "deterministic"):
        monkeypatch.setattr(torch.backends.cudnn, name, getattr(torch.backends.cudnn, name))
    Compute.choose("cuda", "float32")
    assert torch.backends.cudnn.conv.fp32_precision != "tf32"


def test_torch_compiles_no_kernel_in_our_processes():
    code = "from splitrange_services.runtime.tuning import *; tune_process(); from torch._native.common_utils import *"
    assert subprocess.run([sys.executable, "-c", f"{code}; assert check_native_jit_disabled()"]).returncode == 0
