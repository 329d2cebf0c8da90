"""Running the installed command, for the benchmarks."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import Queue
from typing import NamedTuple

import psutil


class MeasuredRun(NamedTuple):
    result: dict
    rounds: list[dict]
    seconds: float
    peak_bytes: int
    aggregator_peak_bytes: int


def start_run(source, assignments, out, **options):
    command = [Path(sys.executable).with_name("splitrange"), "run", source, "--out", out]
    return psutil.Popen(command + [f"--set={it}" for it in assignments], stdout=subprocess.DEVNULL, **options)


def read_run(out):
    """The result and the rounds."""
    lines = (out / "rounds.jsonl").read_text("utf-8").splitlines()
    return json.loads((out / "result.json").read_text("utf-8")), [json.loads(line) for line in lines]


def completed_run(out):
    """The result and the rounds, or None."""
    run = read_run(out) if (out / "result.json").exists() else None
    return run if run and run[0]["status"] == "completed" else None


def run_missing(runs):
    """`runs` maps a folder to a source and its assignments. Each core takes one at a time (Linux only)."""
    idle_cores = Queue()
    for core in os.sched_getaffinity(0):
        idle_cores.put(core)

    def run(out):
        shutil.rmtree(out, ignore_errors=True)
        core = idle_cores.get()
        os.sched_setaffinity(0, [core])  # of this thread, and so of the run
        start_run(*runs[out], out).wait()
        idle_cores.put(core)

    with ThreadPoolExecutor(idle_cores.qsize()) as pool:
        list(pool.map(run, [out for out in runs if not completed_run(out)]))


def measured_run(source, assignments, watch_memory=False):
    """Memory is the proportional set size, which counts a shared page once (Linux only)."""
    with tempfile.TemporaryDirectory() as folder:
        out, began, peak, peaks = Path(folder), time.monotonic(), 0, Counter()
        run = start_run(source, assignments, out)
        while watch_memory and run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                sizes = Counter({it.pid: it.memory_full_info().pss for it in (run, *run.children(recursive=True))})
                peak, peaks = max(peak, sizes.total()), peaks | sizes
            time.sleep(0.5)
        if run.wait():
            sys.exit("the run failed")
        aggregator = json.loads((out / "logs" / "aggregator.log").read_text().splitlines()[0])["pid"]
        return MeasuredRun(*read_run(out), time.monotonic() - began, peak, peaks[aggregator])
