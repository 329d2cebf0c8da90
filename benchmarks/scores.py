"""Scores, time and memory of one experiment over several seeds, as rows of a Markdown table."""

import argparse
from statistics import fmean

from measured_run import measured_run


def figures(run):
    result = run.result
    stolen, dispatch = result["extraction"] or {}, result["dispatch"] or {}
    shares = [result["target"]["accuracy"], stolen.get("accuracy"), stolen.get("fidelity")]
    shares += [dispatch.get("attacker_withheld"), dispatch.get("honest_withheld")]
    return [None if share is None else 100 * share for share in shares] + [run.seconds, run.peak_bytes / 2**30]


def row(name, values):
    print(f"| {name} | " + " | ".join("" if it is None else f"{it:.1f}" for it in values) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="demo")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    print("| Seed | Target | Surrogate | Fidelity | Attacker withheld | Honest withheld | Seconds | GiB |")
    print("| --- " * 8 + "|")
    rows = []
    for seed in arguments.seeds:
        rows.append(figures(measured_run(arguments.source, [*arguments.set, f"seed={seed}"], watch_memory=True)))
        row(seed, rows[-1])
    row("mean", [None if None in column else fmean(column) for column in zip(*rows, strict=True)])
