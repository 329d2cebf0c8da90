"""A step and an encrypted round of `emgan-cifar10` through the real services, beside the same work done plainly."""

import argparse
import os
import subprocess
import sys
from statistics import fmean

import plain
from measured_run import measured_run
from operations import peak_rate, step_operations
from splitrange.catalogue import installed_backends
from splitrange.compute import Compute
from splitrange_services.runtime.tuning import TUNING


def plain_step(variables):
    on_cpu = {"CUDA_VISIBLE_DEVICES": ""}
    return float(subprocess.check_output([sys.executable, plain.__file__], env=os.environ | on_cpu | variables))


def time_steps(common):
    """The plain step is timed on both sides of ours, as a shared machine's speed drifts."""
    allocator = {name: value for name, value in TUNING.items() if "MALLOC" in name or "GLIBC" in name}
    before = plain_step({}), plain_step(allocator)
    for precision in sorted({"float32", Compute.choose("cpu", "auto").precision}, reverse=True):
        settings = [*common, "rounds=3", "train.steps_per_round=20", f"train.precision={precision}"]
        seconds = measured_run("emgan-cifar10", settings).result["timing"]["step_seconds"]
        after = plain_step({}), plain_step(allocator)
        (usual, tuned), before = map(fmean, zip(before, after, strict=True)), after
        operations, peak = step_operations(settings), peak_rate(precision)
        print(
            f"{precision}: {seconds:.2f} s; plain {usual:.2f} s, {usual / seconds:.2f}×; with our allocator "
            f"{tuned:.2f} s, {tuned / seconds:.2f}×; {operations / 1e9:.0f} GFLOP, "
            f"{operations / seconds / peak:.0%} of {peak / 1e9:.0f} GFLOP/s",
            flush=True,
        )


def time_rounds(common, whole):
    """How many values can be paired depends on how far a round trains, so only a whole one is the real thing."""
    length = ["rounds=2", "train.lr_drops=[]"] if whole else ["rounds=4", "train.steps_per_round=2"]
    for backend in installed_backends()[: 1 if whole else None]:
        run = measured_run("emgan-cifar10", [*common, *length, f"encryption.backend={backend}"])
        cost, first = run.result["encryption"], run.rounds[0]
        seconds, sent = plain.ckks_round(cost["values"], clients=5)
        print(f"plain CKKS: {seconds:.1f} CPU s, {sent / 1e6:.1f} MB a client")
        for name, our_seconds, our_sent in [
            ("round 1", first["averaging_cpu_seconds"], first["bytes"]["updates"] / 5),
            ("later", cost["cpu_seconds"], cost["upload_bytes"]),
        ]:
            print(
                f"{backend}, {name}: {our_seconds:.2f} CPU s, {seconds / our_seconds:.2f}× less; "
                f"{our_sent / 1e6:.1f} MB, {sent / our_sent:.2f}× less",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=["step", "round", "whole-round"])
    parser.add_argument("--data", default="cifar10", help="a data.source of 32×32 colour images")
    arguments = parser.parse_args()
    common = [f"data.source={arguments.data}", "data.test_samples=100", "attack.floor_samples=0", "train.device=cpu"]
    common.append("train.idle_rounds=0")  # an idle round's update is all zeros
    if arguments.work == "step":
        time_steps(common)
    else:
        time_rounds(common, whole=arguments.work == "whole-round")
