"""Ten clients train `resnet20` in float32 and in the clear: through splitrange, and through Flower."""

import argparse
import os
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from measured_run import start_run

CLIENTS, TRAIN_IMAGES, TEST_IMAGES = 10, 5000, 20
# Rounds, steps and batch size. The time outside training is where a line through the first two meets no steps.
ONE_STEP, SIX_STEPS, ORDINARY = (60, 1, 2), (30, 6, 2), (4, 8, 64)


def through_splitrange(data, rounds, steps, batch):
    """The times at which the rounds end."""
    settings = ["mode=federated", "attack.name=none", "model.name=resnet20", "model.width=16", "encryption.fraction=0"]
    settings += [f"data.source={data}", f"clients.count={CLIENTS}", "train.precision=float32", "train.device=cpu"]
    settings += [f"rounds={rounds}", f"train.steps_per_round={steps}", f"train.batch_size={batch}", "train.lr=0.02"]
    with tempfile.TemporaryDirectory() as folder:
        run, ends, lines = start_run("demo", settings, folder), [], Path(folder, "rounds.jsonl")
        while run.poll() is None:
            ends += [time.time()] * (lines.read_bytes().count(b"\n") - len(ends) if lines.exists() else 0)
            time.sleep(0.02)
    return ends


def through_flower(python, data, *work):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [python, Path(__file__).parent / "peers/flower_party.py", *map(str, (port, CLIENTS, *work)), data]
    quiet = {"stderr": subprocess.DEVNULL, "env": os.environ | {"FLWR_TELEMETRY_ENABLED": "0"}}
    with ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, **quiet))
        for number in range(CLIENTS):
            stack.enter_context(subprocess.Popen([*command, str(number)], **quiet))
        return [float(line) for line in server.stdout][1:]  # it scores round 0 too


def timed(play, *arguments):
    began, ends = time.time(), play(*arguments)
    return ends[0] - began, (ends[-1] - ends[1]) / (len(ends) - 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="of an environment that has flwr and torch")
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        arrays = {}
        for part, count in (("train", TRAIN_IMAGES), ("test", TEST_IMAGES)):
            arrays[f"x_{part}"] = random.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
            arrays[f"y_{part}"] = np.arange(count) % 10
        np.savez(file.name, **arrays)
        works, times = (ONE_STEP, SIX_STEPS, ORDINARY), {"Flower": [], "splitrange": []}
        for work in works:
            times["Flower"].append(timed(through_flower, arguments.python, file.name, *work))
            times["splitrange"].append(timed(through_splitrange, file.name, *work))
    figures = {
        "to the end of the first round": [one[0] for one, _, _ in times.values()],
        "a round, outside training": [one[1] - (six[1] - one[1]) / 5 for one, six, _ in times.values()],
        "a whole round of one step": [one[1] for one, _, _ in times.values()],
        "a whole round of 8 steps of 64 images": [ordinary[1] for _, _, ordinary in times.values()],
    }
    for name, (theirs, ours) in figures.items():
        print(f"{name}: Flower {theirs:.3f} s, splitrange {ours:.3f} s, {theirs / ours:.2f}× less")
