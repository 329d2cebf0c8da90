"""Plays `emgan-cifar10`, and then the other rows of its ladder, for so many minutes. Run it again to go on."""

import argparse
import signal
import subprocess
import sys
import time
from pathlib import Path

import plain
from measured_run import SPLITRANGE, read_run
from splitrange.settings.loading import flatten
from splitrange_orchestrator.results.stored_run import is_run, read_result
from splitrange_orchestrator.studies import read_study


def play(out, assignments, seconds):
    """Says whether the run has ended. One that is stopped goes on from its last checkpoint."""
    if is_run(out) and read_result(out).status == "completed":
        return True
    new = ["run", "emgan-cifar10", "--out", out, *(f"--set={it}" for it in assignments)]
    with subprocess.Popen([SPLITRANGE, *(["resume", out] if is_run(out) else new)], stdout=sys.stderr) as run:
        try:
            if run.wait(seconds):
                sys.exit("the run failed")
        except subprocess.TimeoutExpired:
            run.send_signal(signal.SIGINT)
            return False
    return True


def describe(out, published):
    result, _ = read_run(out)
    target, stolen = result["target"], result["extraction"]
    return (
        f"target {target['accuracy']:.2%}, surrogate {stolen['accuracy']:.2%} (published: {published}), "
        f"fidelity {stolen['fidelity']:.2%}, {1000 * result['timing']['step_seconds']:.1f} ms a step"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for runs that are not begun")
    arguments = parser.parse_args()
    end, ladder = time.monotonic() + 60 * arguments.minutes, read_study("emgan-ladder-data-free")["sweep"]
    print(f"the plain step: {1000 * float(subprocess.check_output([sys.executable, plain.__file__])):.1f} ms")
    for place, (name, changes) in enumerate(reversed(ladder["variants"].items())):
        assignments = [*(f"{key}={str(it).lower()}" for key, it in flatten(changes).items()), *arguments.set]
        if not play(out := arguments.out / f"row-{place}", assignments, end - time.monotonic()):
            sys.exit(f"{name} is not finished; the same command goes on with it")
        print(f"{name}: {describe(out, ladder['published'][name])}", flush=True)
