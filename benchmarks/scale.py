"""Time and memory of the demo against the clients in a round, and against the rounds."""

from statistics import median

from measured_run import measured_run

CASES = [(5, 10), (50, 10), (100, 10), (5, 100)]
SHORT = ["train.steps_per_round=1", "train.batch_size=16", "data.test_samples=500"]

if __name__ == "__main__":
    print("| Clients | Rounds | A round, s | In all, s | Peak, GiB |")
    print("| --- " * 5 + "|")
    for clients, rounds in CASES:
        run = measured_run("demo", [*SHORT, f"clients.count={clients - 1}", f"rounds={rounds}"], watch_memory=True)
        assert (run.result["absences"], run.result["setbacks"], len(run.rounds[-1]["clients"])) == ({}, [], clients)
        seconds = median(sum(it["seconds"].values()) for it in run.rounds)
        print(
            f"| {clients} | {rounds} | {seconds:.2f} | {run.seconds:.0f} | {run.peak_bytes / 2**30:.2f} |", flush=True
        )
