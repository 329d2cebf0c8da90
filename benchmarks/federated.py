"""Ten clients train `resnet20` in float32 and in the clear: through splitrange, and through Flower."""

import argparse
import json
import os
import shutil
import socket
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import tomli_w

from measured_run import start_run

CLIENTS, TRAIN_IMAGES, TEST_IMAGES = 10, 5000, 20
APP = Path(__file__).parent / "peers/flower_app.py"
# Rounds, steps and batch size. The time outside training is where a line through the first two meets no steps.
ONE_STEP, SIX_STEPS, ORDINARY = (60, 1, 2), (30, 6, 2), (4, 8, 64)
OFFLINE = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def start_splitrange(data, folder, rounds, steps, batch):
    settings = ["mode=federated", "attack.name=none", "model.name=resnet20", "model.width=16", "encryption.fraction=0"]
    settings += [f"data.source={data}", f"clients.count={CLIENTS}", "train.precision=float32", "train.device=cpu"]
    settings += [f"rounds={rounds}", f"train.steps_per_round={steps}", f"train.batch_size={batch}", "train.lr=0.02"]
    return [start_run("demo", settings, folder)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def starter(programs, data, folder, work):
    for_flower = {"WORK": json.dumps([CLIENTS, *work, data, f"{folder}/rounds.jsonl"]), "FLWR_HOME": str(folder)}
    variables = os.environ | OFFLINE | for_flower | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    log = (folder / "log").open("a")
    return lambda *words: psutil.Popen(list(map(str, words)), env=variables, stdout=log, stderr=log)


def start_flower_scripts(programs, data, folder, *work):
    """`start_server` and `start_client`: deprecated, and the leanest that Flower has."""
    start = partial(starter(programs, data, folder, work), "python", APP, f"127.0.0.1:{free_port()}")
    return [start(), *map(start, range(CLIENTS))]


def start_flower_runtime(programs, data, folder, *work):
    """A SuperLink and SuperNodes, as Flower's manual has it."""
    start, port = starter(programs, data, folder, work), free_port()
    (app := folder / "app").mkdir()
    shutil.copy(APP, app)
    parts = {"serverapp": "flower_app:server_app", "clientapp": "flower_app:client_app"}
    project = {"project": {"name": "peer", "version": "1.0.0", "description": "A benchmark", "license": "MIT"}}
    tool = {"tool": {"flwr": {"app": {"publisher": "splitrange", "components": parts}}}}
    (app / "pyproject.toml").write_text(tomli_w.dumps(project | tool))
    link = {"default": "here", "here": {"address": f"127.0.0.1:{port}", "insecure": True}}
    (folder / "config.toml").write_text(tomli_w.dumps({"superlink": link}))
    processes = [start("flower-superlink", "--insecure", f"--port={port}", "--disable-runtime-dependency-installation")]
    while not processes[0].net_connections() and processes[0].poll() is None:
        time.sleep(0.05)
    for number in range(CLIENTS):
        options = f"--superlink=127.0.0.1:{port}", f"--port={free_port()}", f"--node-config=number={number}"
        processes.append(start("flower-supernode", "--insecure", *options))
    return [*processes, start("flwr", "run", app)]


def timed(start, data, rounds, steps, batch):
    """Seconds to the end of the first round, and for each round after the second."""
    with tempfile.TemporaryDirectory() as folder:
        began, ends, lines = time.monotonic(), [], Path(folder, "rounds.jsonl")
        processes = start(data, Path(folder), rounds, steps, batch)
        try:
            while len(ends) < rounds:
                time.sleep(0.02)
                ends += [time.monotonic()] * (lines.read_bytes().count(b"\n") - len(ends) if lines.exists() else 0)
                if len(ends) < rounds and any(process.poll() for process in processes):
                    raise SystemExit("".join(["a process failed\n", *map(Path.read_text, Path(folder).glob("log"))]))
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    for it in (*process.children(recursive=True), process):
                        with suppress(psutil.NoSuchProcess):
                            it.kill()
                process.wait()
    return ends[0] - began, (ends[-1] - ends[1]) / (rounds - 2)


def measure(name, start, data):
    (first, one), (_, six), (_, ordinary) = (timed(start, data, *work) for work in (ONE_STEP, SIX_STEPS, ORDINARY))
    print(f"| {name} | {first:.1f} | {one - (six - one) / 5:.3f} | {one:.3f} | {ordinary:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="a virtual environment that has flwr and torch")
    programs, random = parser.parse_args().environment.absolute() / "bin", np.random.default_rng(0)
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        arrays = {}
        for part, count in (("train", TRAIN_IMAGES), ("test", TEST_IMAGES)):
            arrays[f"x_{part}"] = random.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
            arrays[f"y_{part}"] = np.arange(count) % 10
        np.savez(file.name, **arrays)
        print("| Seconds | To the end of round 1 | Outside training | A round of 1 step of 2 | Of 8 steps of 64 |")
        measure("splitrange", start_splitrange, file.name)
        measure("Flower's scripts", partial(start_flower_scripts, programs), file.name)
        # Its rounds are so long that a step is lost in their spread.
        first, one = timed(partial(start_flower_runtime, programs), file.name, 3, *ONE_STEP[1:])
        print(f"| Flower's runtime | {first:.1f} | | {one:.1f} | |")
