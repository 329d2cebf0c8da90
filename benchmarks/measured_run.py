"""Running the installed command, for the benchmarks."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class MeasuredRun(NamedTuple):
    result: dict
    rounds: list[dict]
    seconds: float
    peak_bytes: int


def measured_run(source, assignments, watch_memory=False):
    """Memory is the proportional set size of all processes, which counts a shared page once (Linux only)."""
    with tempfile.TemporaryDirectory() as folder:
        out, began, peak = Path(folder), time.monotonic(), 0
        command = [Path(sys.executable).with_name("splitrange"), "run", source, "--out", out]
        run = psutil.Popen(command + [f"--set={it}" for it in assignments], stdout=subprocess.DEVNULL)
        while watch_memory and run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(it.memory_full_info().pss for it in (run, *run.children(recursive=True))))
            time.sleep(0.5)
        if run.wait():
            sys.exit("the run failed")
        rounds = [json.loads(line) for line in (out / "rounds.jsonl").read_text("utf-8").splitlines()]
        return MeasuredRun(json.loads((out / "result.json").read_text("utf-8")), rounds, time.monotonic() - began, peak)
