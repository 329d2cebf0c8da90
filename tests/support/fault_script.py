"""Seeded faults in real runs. `python tests/fault_script.py [SEED]` strikes every role in every phase of a round."""

import json
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import psutil

from command import completed_run, outcome, read_result, read_rounds, run_arguments, started, wait_until

PHASES = ["opening", "training", "uploading", "sealing", "decrypting", "scoring", "saving"]
NEEDED = ["split-server", "aggregator", "key-service", "attacker", "orchestrator"]
SABOTEUR = Path(__file__).with_name("saboteur.py")
# Two steps of the fixed-point scale of buffers.
TOLERANCE = 2**-17


def settings_for(faults, deadline):
    return {"rounds": faults[-1][0] + 2, "clients.count": 4, "checkpoint.seconds": 0, "deadline_seconds": deadline}


def timed(faults, draw):
    """One a round, up to 30 ms into its phase."""
    return [[number, *fault, draw.uniform(0, 0.03) * draw.random()] for number, fault in enumerate(faults, 2)]


def play(folder, faults, changes):
    """Resumes whenever the orchestrator dies, and wakes it when it is frozen. Gives the events."""
    (folder / "faults.json").write_text(json.dumps(faults))
    arguments, environment = run_arguments(out := folder / "run", changes), {"PYTHONPATH": str(SABOTEUR.parent)}
    options = {"environment": environment | {"SABOTAGE": str(folder)}, "program": [sys.executable, SABOTEUR]}
    while True:
        with (folder / "printed.log").open("a") as log, started(*arguments, stdout=log, stderr=log, **options) as run:
            process, patience = psutil.Process(run.process.pid), time.monotonic() + 120 + 30 * len(faults)
            while run.process.poll() is None:
                assert time.monotonic() < patience, "the run hangs"
                if process.status() == psutil.STATUS_STOPPED:
                    time.sleep(changes["deadline_seconds"] + 1)
                    process.resume()
                time.sleep(0.1)
            wait_until(lambda: not run.processes())
        if run.process.returncode != -signal.SIGKILL:
            break
        arguments = ["resume", out]
    printed = (folder / "printed.log").read_text("utf-8")
    assert (run.process.returncode, "Traceback" in printed) == (0, False), printed[-3000:]
    events = [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()]
    assert sum("fault" in it for it in events) == len(faults)
    check_averages(out, events)
    return events


def check_averages(out, events):
    rosters, checks = defaultdict(set), {it["checked"]: it for it in events if "checked" in it}
    for event in (it for it in events if "opened" in it):
        rosters[event["opened"]].add(tuple(event["clients"]))
    assert all(len(tried) == 1 and len(*tried) >= 3 for tried in rosters.values()), rosters
    assert max(it["error"] for it in events if "checked" in it) < TOLERANCE
    for record in read_rounds(out):
        averaged = sorted(name for name, client in record["clients"].items() if client["averaged"])
        assert averaged == ([] if record["unaveraged"] else checks[record["round"]]["clients"])
        assert record["unaveraged"] or set(record["clients"]) <= {*averaged, *record["absent"]}


def main(seed):
    draw, signals = random.Random(seed), ["SIGKILL", "SIGSTOP"]
    needed = [*product(PHASES, NEEDED, signals), *product(PHASES, ["everyone", "forkserver"], ["SIGKILL"])]
    clients = list(product(PHASES, ["client"], signals))
    mixed = [*clients, *product(PHASES, ["aggregator", "everyone"], ["SIGKILL"])]
    alone = {"mode": "federated", "model.name": "convnet"}
    plays = {"clients": (clients, {}), "mixed, federated": (mixed, alone), "needed parties": (needed, {})}
    for name, (faults, more) in plays.items():
        faults = timed(draw.sample(faults, len(faults)), draw)
        changes, began = settings_for(faults, deadline=3) | more, time.monotonic()
        print(f"{name}: in {(folder := Path(tempfile.mkdtemp(prefix='splitrange-faults-')))}")
        errors = [it["error"] for it in play(folder, faults, changes) if "checked" in it]
        result = read_result(folder / "run")
        absences = sum(len(it["rounds"]) for it in result["absences"].values())
        assert name != "clients" or absences == len(faults)
        if name == "needed parties":
            completed_run(folder / "undisturbed", changes | {"deadline_seconds": 600})
            assert outcome(folder / "run") == outcome(folder / "undisturbed"), result["absences"]
        print(
            f"{name}: {len(faults)} faults, {len(result['setbacks'])} setbacks, {result['resumed']} resumptions, "
            f"{absences} absences, {len(errors)} averages off by "
            f"at most {max(errors):.1e}, {time.monotonic() - began:.0f} s"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
