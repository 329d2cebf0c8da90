"""Running the installed command, for the benchmarks."""

import csv
import json
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

SPLITRANGE = Path(sys.executable).with_name("splitrange")


class MeasuredRun(NamedTuple):
    result: dict
    rounds: list[dict]
    seconds: float
    peak_bytes: int
    aggregator_peak_bytes: int


def start_run(source, assignments, out):
    command = [SPLITRANGE, "run", source, "--out", out, *(f"--set={it}" for it in assignments)]
    return psutil.Popen(command, stdout=subprocess.DEVNULL)


def read_run(out):
    """The result and the rounds."""
    lines = (out / "rounds.jsonl").read_text("utf-8").splitlines()
    return json.loads((out / "result.json").read_text("utf-8")), [json.loads(line) for line in lines]


def swept(source, variants, out):
    """`variants` maps a name to its assignments. Gives each one's run folder; those that are done are not repeated."""
    named = [f"--variant={name}: {shlex.join(assignments)}" for name, assignments in variants.items()]
    subprocess.run([SPLITRANGE, "sweep", source, "--out", out, *named], stdout=sys.stderr, check=True)
    with (out / "runs.csv").open(encoding="utf-8") as file:
        return dict(zip(variants, (out / row["folder"] for row in csv.DictReader(file)), strict=True))


def measured_run(source, assignments, watch_memory=False):
    """Memory is the proportional set size, which counts a shared page once (Linux only)."""
    with tempfile.TemporaryDirectory() as folder:
        out, began, peak, peaks = Path(folder), time.monotonic(), 0, Counter()
        run = start_run(source, assignments, out)
        while watch_memory and run.poll() is None:
            looked = time.monotonic()
            with suppress(psutil.NoSuchProcess):
                sizes = Counter({it.pid: it.memory_full_info().pss for it in (run, *run.children(recursive=True))})
                peak, peaks = max(peak, sizes.total()), peaks | sizes
            with suppress(psutil.TimeoutExpired):
                run.wait(max(0.5, 5 * (time.monotonic() - looked)))  # a look at a hundred processes takes a while
        if run.wait():
            sys.exit("the run failed")
        aggregator = json.loads((out / "logs" / "aggregator.log").read_text().splitlines()[0])["pid"]
        return MeasuredRun(*read_run(out), time.monotonic() - began, peak, peaks[aggregator])
