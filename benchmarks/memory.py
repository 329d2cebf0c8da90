"""Time and memory of `selective-cifar10` at its real size, and the aggregator's memory against the roster's size."""

import argparse

from measured_run import measured_run

ONE_STEP = ["rounds=2", "train.steps_per_round=1", "inversion.attack=none"]
CASES = {
    "three rounds, then a short attack": [
        "rounds=3",
        "inversion.attack=ig",
        "inversion.images=1",
        "inversion.iterations=3",
    ],
    "10 clients a round, one step each": [*ONE_STEP, "clients.per_round=10"],
    "100 clients a round, one step each": [*ONE_STEP, "clients.per_round=100"],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    arguments = parser.parse_args()
    print("| Run | Last round, s | Upload in the first and last round, MB | All processes, GiB | Aggregator, GiB |")
    print("| --- " * 5 + "|")
    for name, settings in CASES.items():
        common = [f"data.source={arguments.data}", "data.test_samples=500"]
        run = measured_run("selective-cifar10", common + settings, watch_memory=True)
        first, *_, last = (it["bytes"]["updates"] / len(it["clients"]) / 1e6 for it in run.rounds)
        seconds = sum(run.rounds[-1]["seconds"].values())
        memory = f"{run.peak_bytes / 2**30:.1f} | {run.aggregator_peak_bytes / 2**30:.2f}"
        print(f"| {name} | {seconds:.0f} | {first:.0f}, {last:.0f} | {memory} |", flush=True)
