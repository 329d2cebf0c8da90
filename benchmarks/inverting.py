"""Inverting Gradients on eight undefended images: `breaching`, and then splitrange until it reaches that PSNR.

Both are timed as whole commands. `breaching` is given the labels, and a process for each core.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from measured_run import measured_run, start_run
from splitrange.data.batches import Standardiser
from splitrange.models.halves import build_model
from splitrange.scoring.likeness import likeness, matched
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import prepare
from splitrange_orchestrator.launch.cores import usable_cores

ITERATIONS = (50, 100, 200, 400, 800, 1600, 3200)


def through_breaching(python, settings, folder, iterations, tv):
    truth, script = GroundTruth.of(prepare("inversion-demo", settings)), Path(__file__).parent / "peers"
    model, standardiser = build_model(truth.spec), Standardiser(truth.statistics, torch.device("cpu"))
    model.load_state_dict(load_file(folder / "run/target.safetensors"))
    victims = [victim.images for victim in truth.victims.each]
    shares = [victims[first :: usable_cores()] for first in range(min(len(victims), usable_cores()))]
    for number, share in enumerate(shares):
        batches = [
            (standardiser.to_inputs(torch.tensor(it.pixels).movedim(3, 1)), torch.tensor(it.labels)) for it in share
        ]
        case = {"model": model, "batches": batches, "threads": usable_cores() // len(shares)}
        torch.save(case | truth.statistics.model_dump(), folder / f"case{number}")
    began, command = time.monotonic(), [python, "-Wignore", script / "breaching_attack.py"]
    files = [(folder / f"case{number}", folder / f"found{number}") for number in range(len(shares))]
    processes = [subprocess.Popen([*command, *it, str(iterations), str(tv)], stdout=subprocess.DEVNULL) for it in files]
    assert not any(process.wait() for process in processes)
    seconds, psnrs = time.monotonic() - began, []
    for share, (_, found) in zip(shares, files, strict=True):
        for victim, images in zip(share, torch.load(found), strict=True):
            pixels = standardiser.to_pixels(images).movedim(1, 3).numpy()
            psnrs += list(likeness(victim.pixels, matched(victim.pixels, pixels)).psnr)
    return seconds, np.mean(psnrs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="a virtual environment that has breaching")
    parser.add_argument("--set", action="append", default=[], help="a setting of inversion-demo")
    parser.add_argument("--iterations", type=int, default=2000, help="of breaching")
    parser.add_argument("--tv", type=float, nargs="+", default=[0.01], help="breaching's prior; the best counts")
    arguments = parser.parse_args()
    python = arguments.environment / "bin/python"
    settings = ["encryption.fraction=0", "encryption.mask=shared", "inversion.frozen_batch_norm=true"]
    settings += ["inversion.attack=ig", *arguments.set]
    with tempfile.TemporaryDirectory() as folder:
        assert not start_run("inversion-demo", [*settings, "inversion.iterations=1"], Path(folder, "run")).wait()
        theirs = []
        for tv in arguments.tv:
            theirs.append(through_breaching(python, settings, Path(folder), arguments.iterations, tv))
            print(f"breaching, tv {tv}: {theirs[-1][1]:.1f} dB in {theirs[-1][0]:.1f} s", flush=True)
    seconds, psnr = max(theirs, key=lambda it: it[1])
    for iterations in ITERATIONS:
        run = measured_run("inversion-demo", [*settings, f"inversion.iterations={iterations}"])
        found = run.result["inversion"]
        reached = found["attackers"]["adaptive"]["psnr"]  # of the same updates, and not of their average
        print(
            f"splitrange, {iterations} iterations: {reached:.1f} dB (naive {found['naive_psnr']:.1f}) "
            f"in {run.seconds:.1f} s, {seconds / run.seconds:.2f}×",
            flush=True,
        )
        if reached >= psnr:
            break
