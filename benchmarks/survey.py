"""Seconds for every command, attack and defence, on two inputs that are unlike the presets."""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from measured_run import SPLITRANGE, read_run
from splitrange.catalogue import ATTACKS, CLIENT_DEFENCES, REPLY_DEFENCES

INPUTS = {
    "small": "model.name=resnet20 model.width=8 model.cut=4 data.size=20 train.batch_size=12 clients.count=3",
    "large": "model.name=resnet18 model.width=24 model.cut=6 data.size=48 train.batch_size=40 clients.count=7",
}
SHORT = (
    "rounds=2 train.steps_per_round=5 data.test_samples=200 attack.name=none attack.start_round=1 "
    "attack.floor_samples=0 attack.offline_steps=20 attack.gm_offline_steps=20 inversion.images=4 "
    "inversion.iterations=20 inversion.decoder_steps=20 inversion.decoder_search_steps=10"
)
CASES = {"no attack, no defence": "", "the silent thief": "attack.floor_samples=50"}
CASES |= {
    name: f"attack.name={name} attack.samples={50 * it.needs.real_samples}"
    for name, it in ATTACKS.items()
    if not it.needs.answers
}
CASES["linear-head"] += " model.cut=LAST"
CASES |= {name: f"defence.reply={name}" for name in REPLY_DEFENCES if name != "none"}
CASES |= {name: f"defence.client={name}" for name in CLIENT_DEFENCES}
CASES |= {name: f"server.schedule={name}" for name in ("v1", "v2")}
CASES |= {"decoder": "inversion.attack=decoder", "federated": "mode=federated"}
CASES |= {"soteria": "mode=federated defence.client=soteria", "ig": "mode=federated inversion.attack=ig"}
CASES |= {"analytic": "mode=federated inversion.attack=analytic model.name=mlp model.cut=1"}
CASES |= {"a tenth encrypted": "encryption.fraction=0.1", "ckks": "encryption.scheme=ckks"}
CASES |= {"tenseal": "encryption.backend=tenseal"}
LAST_CUTS = {"small": "10", "large": "9"}


def seconds_for(*words):
    began = time.monotonic()
    done = subprocess.run([SPLITRANGE, *words], capture_output=True, text=True)
    failure = f" (exit {done.returncode})" if done.returncode else ""
    return f"{time.monotonic() - began:.1f}{failure}"


def settings_of(size, more=""):
    return [f"--set={it}" for it in f"{INPUTS[size]} {SHORT} {more}".replace("LAST", LAST_CUTS[size]).split()]


def run_case(name, size, folder):
    """The whole command's seconds, and a step's."""
    seconds = seconds_for("run", "demo", f"--out={folder / name}", *settings_of(size, CASES[name]))
    step = "" if "exit" in seconds else f"{read_run(folder / name)[0]['timing']['step_seconds']:.3f}"
    return f"{seconds} | {step}"


def commands(size, folder):
    settings, clients = settings_of(size, "attack.name=emgan"), {"small": 4, "large": 100}[size]
    many = [f"--set=clients.count={clients}", "--set=train.batch_size=12"]
    return {
        "--help": ["--help"],
        "a settings error": ["run", "demo", *settings, "--set=rounds=-1"],
        "presets": ["presets"],
        "studies": ["studies"],
        "certificates": ["certificates", f"--out={folder}/keys", f"--clients={clients}"],
        "deploy compose": ["deploy", "compose", "demo", f"--out={folder}/compose", *settings, *many],
        "deploy k8s": ["deploy", "k8s", "demo", f"--out={folder}/k8s", *settings, *many],
        "run --dry-run": ["run", "demo", "--dry-run", *settings],
        "sweep, two seeds": ["sweep", "demo", "--seeds=2", f"--out={folder}/sweep", *settings],
        "sweep, when done": ["sweep", "demo", "--seeds=2", f"--out={folder}/sweep", *settings],
        "report of a sweep": ["report", f"{folder}/sweep"],
        "report of a run": ["report", folder / "emgan"],
        "resume, when done": ["resume", folder / "emgan"],
        "check": ["check", {"small": "noise", "large": "emgan-plus"}[size]],
        "audit, two cuts": ["audit", "demo", f"--out={folder}/audit", *settings, "--set=audit.cuts=[2, 5]"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="rows to time; those about a finished run need the row emgan too")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as root:
        folders = {size: Path(root, size) for size in INPUTS}
        for name in (name for name in CASES if name in only or not only):
            print(f"| {name} |", " | ".join(run_case(name, *it) for it in folders.items()), "|", flush=True)
        small, large = (commands(*it) for it in folders.items())
        for name in (name for name in small if name in only or not only):
            print(f"| {name} | {seconds_for(*small[name])} | {seconds_for(*large[name])} |", flush=True)
