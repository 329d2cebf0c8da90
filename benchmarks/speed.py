"""A step and an encrypted round of `emgan-cifar10` through the real services, beside the same work done plainly."""

import argparse

import plain
from measured_run import measured_run
from splitrange.catalogue import installed_backends
from splitrange.compute import Compute

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10", help="a data.source of 32×32 colour images")
    parser.add_argument("--steps", type=int, default=12, help="steps in each of three rounds")
    arguments = parser.parse_args()
    short = [f"data.source={arguments.data}", "data.test_samples=100", "rounds=3", "train.device=cpu"]

    baseline = plain.step_seconds()
    print(f"step, plain: {baseline:.2f} s", flush=True)
    for precision in sorted({"float32", Compute.choose("cpu", "auto").precision}, reverse=True):
        settings = [*short, f"train.precision={precision}", f"train.steps_per_round={arguments.steps}"]
        seconds = measured_run("emgan-cifar10", settings).result["timing"]["step_seconds"]
        print(f"step, through gRPC in {precision}: {seconds:.2f} s, {baseline / seconds:.2f}× faster", flush=True)

    costs = [
        measured_run("emgan-cifar10", [*short, "train.steps_per_round=1", f"encryption.backend={backend}"])
        for backend in installed_backends()
    ]
    cpu_seconds, sent_bytes = plain.ckks_round(costs[0].result["encryption"]["values"], clients=5)
    print(f"round, plain CKKS: {cpu_seconds:.2f} CPU s, {sent_bytes / 1e6:.1f} MB a client")
    for cost in (run.result["encryption"] for run in costs):
        print(
            f"round, through gRPC on {cost['backend']}: {cost['cpu_seconds']:.2f} CPU s, "
            f"{cpu_seconds / cost['cpu_seconds']:.2f}× less; {cost['upload_bytes'] / 1e6:.1f} MB a client, "
            f"{sent_bytes / cost['upload_bytes']:.2f}× less"
        )
