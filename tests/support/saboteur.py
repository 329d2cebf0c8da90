"""`splitrange`, with its parties killed or frozen as a phase of a round begins, and every average checked.

The variable SABOTAGE names a folder. Its `faults.json` lists [round, phase, role, signal, delay], each done once.
The product is changed in nothing: this only watches its calls, and signals its processes.
"""

import asyncio
import json
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from splitrange.training.client import ClientTrainer

FOLDER = Path(os.environ["SABOTAGE"])
PHASES = {
    "opening": "open_round",
    "training": "train",
    "uploading": "upload",
    "sealing": "seal",
    "decrypting": "average",
    "scoring": "fetch_model",
    "saving": "fetch_state",
}


def tap_updates():
    """In the services: each client leaves its plain update where the check can read it."""
    update = ClientTrainer.update

    def tapped(trainer, encoding):
        np.save(FOLDER / Path(multiprocessing.current_process().name).name, values := update(trainer, encoding))
        return values

    ClientTrainer.update = tapped


def note(**event):
    with (FOLDER / "events.jsonl").open("a") as file:
        file.write(json.dumps(event) + "\n")


def strike(number, phase, roster, out):
    from command import pid_of, read_result

    faults = json.loads((FOLDER / "faults.json").read_text())
    if not (faults and faults[0][0] <= number and faults[0][1] == phase):
        return
    _, _, role, name, delay = faults.pop(0)
    (FOLDER / "faults.json").write_text(json.dumps(faults))
    attacker = read_result(out)["attacker"]
    honest = [client for client in roster if client != attacker]
    party = {"attacker": attacker, "client": honest[number % len(honest)]}.get(role, role)
    if role in ("orchestrator", "everyone", "forkserver"):
        me = psutil.Process()
        victims = {"forkserver": me.children(), "everyone": [*me.children(recursive=True), me], "orchestrator": [me]}
        pids = [process.pid for process in victims[role]]
    else:
        pids = [pid_of(out, party)]
    note(fault=[number, phase, role, name], party=party)

    def send():
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.Signals[name])

    if delay:
        asyncio.get_running_loop().call_later(delay, send)
    else:
        send()


def watch(out):
    from splitrange_orchestrator.evaluation.referee import Referee
    from splitrange_orchestrator.federation.calls import Federation
    from splitrange_orchestrator.runner import supervisor

    now = {"round": 0, "roster": []}

    def before(phase, method):
        def watched(federation, *arguments, **options):
            if phase == "opening":
                now.update(round=arguments[0].number, roster=arguments[0].roster, summed=None)
            if now["roster"]:
                strike(now["round"], phase, now["roster"], out)
            return method(federation, *arguments, **options)

        return watched

    seal, average, score, forkserver = Federation.seal, Federation.average, Referee.score, supervisor.open_launcher

    async def sealed(federation, message):
        now["sealed"] = await seal(federation, message)
        return now["sealed"]

    async def averaged(federation, message):
        note(opened=message.id.round, clients=now["sealed"])
        cost = await average(federation, message)
        now["summed"] = now["sealed"]
        return cost

    def scored(referee, client_half, *arguments, **options):
        half = np.concatenate([it.double().flatten().numpy() for it in client_half.values()])
        if clients := now.pop("summed", None):
            mean = np.mean([np.load(FOLDER / f"{client}.npy") for client in clients], 0, np.float64)
            note(checked=now["round"], clients=clients, error=float(np.abs(half - now["half"] - mean).max()))
        now["half"] = half
        return score(referee, client_half, *arguments, **options)

    def configured(federation, setups, *more, configure=Federation.configure):
        if "aggregator" in setups:  # the run has gone back, and its first look is at round 0
            now.update(summed=None, roster=[])
        return configure(federation, setups, *more)

    Federation.seal, Federation.average, Federation.configure, Referee.score = sealed, averaged, configured, scored
    for phase, name in PHASES.items():
        setattr(Federation, name, before(phase, getattr(Federation, name)))
    supervisor.open_launcher = lambda logs, *code: forkserver(logs, *code, "saboteur")


if __name__ == "__main__":
    from splitrange_orchestrator.cli import app

    watch(FOLDER / "run")
    app(sys.argv[1:])
else:
    tap_updates()
