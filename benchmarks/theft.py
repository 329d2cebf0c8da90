"""The tables of benchmarks/theft.md: attacks against defences on the demo, and emgan-plus against EMGAN on CIFAR-10.

Each core takes one run at a time. Started again, it skips the runs that have finished.
"""

import argparse
from pathlib import Path
from statistics import fmean

from measured_run import read_run, swept

SEEDS = (0, 1, 2)
WITH_SAMPLES = ["attack.samples=50"]
ATTACKS = {
    "none": ["attack.name=none"],
    **{name: [f"attack.name={name}"] for name in ("craft-me", "gan-me", "gm-me", "emgan", "emgan-plus", "mimic")},
    **{
        f"{name}, 50 real": [f"attack.name={name}", *WITH_SAMPLES]
        for name in ("train-me", "softtrain-me", "emgan-plus", "mimic")
    },
}
DEFENCES = {
    "none": [],
    "l1": ["defence.client=l1"],
    "loss-dispatch": ["defence.reply=loss-dispatch"],
    "peer-check": ["defence.reply=peer-check"],
    "local-heads": ["defence.client=local-heads"],
}
OURS = ("peer-check", "local-heads")
# With fewer images a round keeps its 24 steps, so that the attacker keeps its budget.
HONEST = {
    "all": [],
    "500 each": ["clients.samples=500", "train.steps_per_round=24"],
    "50 each": ["clients.samples=50", "train.steps_per_round=24"],
    "non-IID": ["data.partition=dirichlet"],
}
ON_MORE_SEEDS = [
    *((attack, "none") for attack in ("none", "emgan", "emgan-plus")),
    ("train-me, 50 real", "none"),
    *((attack, "loss-dispatch") for attack in ("emgan", "emgan-plus")),
    *((attack, "local-heads") for attack in ("none", "emgan", "mimic")),
]
HEADLINE = [("emgan", "none"), ("emgan-plus", "none"), ("mimic", "local-heads")]
LINEAR_HEAD = ["attack.start_round=2", "attack.name=linear-head", "model.name=resnet20", "model.cut=10"]
CIFAR = {
    "no attack": ATTACKS["none"],
    "emgan": ATTACKS["emgan"],
    "emgan-plus": ATTACKS["emgan-plus"],
    "emgan, half the queries": [*ATTACKS["emgan"], "attack.queries=30080"],
    "emgan-plus, half the queries": [*ATTACKS["emgan-plus"], "attack.queries=30080"],
    "emgan-plus, a quarter": [*ATTACKS["emgan-plus"], "attack.queries=15040"],
    "emgan, 50 real": ATTACKS["emgan"] + WITH_SAMPLES,
    "emgan-plus, 50 real": ATTACKS["emgan-plus, 50 real"],
    "local-heads, no attack": ATTACKS["none"] + DEFENCES["local-heads"],
}
CIFAR_ON_ONE_SEED = {
    "local-heads, mimic": ATTACKS["mimic"] + DEFENCES["local-heads"],
    "peer-check, emgan-plus": ATTACKS["emgan-plus"] + DEFENCES["peer-check"],
    "peer-check, mimic": ATTACKS["mimic"] + DEFENCES["peer-check"],
}
# Neither changes a score, only the time.
COMMON = ["encryption.fraction=0", "attack.control=false"]


def demo_run(attack, defence, honest, seed, start="attack.start_round=2"):
    return "demo", [*COMMON, *ATTACKS[attack], *DEFENCES[defence], *HONEST[honest], start, f"seed={seed}"]


def demo_rows(pairs, **more):
    return {
        attack if defence == "none" else f"{defence}, {attack}": [
            demo_run(attack, defence, "all", it, **more) for it in SEEDS
        ]
        for attack, defence in pairs
    }


def attacks_for(defence, honest):
    """`mimic` differs from `emgan-plus` only where it has a defence to get round."""
    attacks = [it for it in ATTACKS if it != "none"]  # train-me sends nothing, so its row is that of no attack
    if honest != "all":
        return ["mimic"] if defence in OURS else ["emgan"] * (defence != "l1") + ["emgan-plus"]
    return [it for it in attacks if not it.startswith("mimic") or defence in OURS]


def run_each(runs, out):
    """The results of runs of one source. The tables share the runs that they have in common."""
    folders = swept(runs[0][0], {f"run {number}": changes for number, (_, changes) in enumerate(runs)}, out)
    return [read_run(folder)[0] for folder in folders.values()]


def figure(result, part, key):
    value = (result[part] or {}).get(key)
    return value["accuracy"] if isinstance(value, dict) else value


def grid(out):
    cells = [
        (attack, defence, honest)
        for honest in HONEST
        for defence in DEFENCES
        for attack in attacks_for(defence, honest)
    ]
    results = dict(zip(cells, run_each([demo_run(*cell, 0) for cell in cells], out), strict=True))

    def cell(result, defence):
        parts = [("extraction", "accuracy"), ("extraction", "fidelity"), ("target", "accuracy")]
        parts += [("dispatch", "honest_withheld")] * bool(result["dispatch"])
        text = " / ".join("–" if (it := figure(result, *part)) is None else f"{100 * it:.0f}" for part in parts)
        is_nameless = result["extraction"] and defence in OURS
        return text + (f" ({100 * figure(result, 'extraction', 'relabelled'):.0f})" if is_nameless else "")

    head(["Honest clients", "Attack", *DEFENCES])
    for honest in HONEST:
        for attack in (it for it in ATTACKS if any((it, defence, honest) in results for defence in DEFENCES)):
            row(
                [
                    honest,
                    attack,
                    *(cell(results[key], it) if (key := (attack, it, honest)) in results else "" for it in DEFENCES),
                ]
            )
        floors = [results["mimic" if it in OURS else "emgan-plus", it, honest]["floor"]["accuracy"] for it in DEFENCES]
        row([honest, "silent thief", *(f"{100 * it:.0f}" for it in floors)])


def over_seeds(rows, out):
    """`rows` maps a name to a run for each seed."""
    results = iter(run_each([run for runs in rows.values() for run in runs], out))
    columns = {
        "Target": ("target", "accuracy"),
        "Surrogate": ("extraction", "accuracy"),
        "Fidelity": ("extraction", "fidelity"),
        "Relabelled": ("extraction", "relabelled"),
        "Silent thief": ("floor", "accuracy"),
        "Stolen": ("theft", "balanced_accuracy"),
        "Alone": ("theft", "alone"),
        "Share": ("theft", "share"),
        "Attacker withheld": ("dispatch", "attacker_withheld"),
        "Honest withheld": ("dispatch", "honest_withheld"),
    }
    head(["Run", *columns])
    for name, runs in rows.items():
        its_results = [next(results) for _ in runs]
        row([name, *(spread([figure(it, *column) for it in its_results]) for column in columns.values())])


def spread(shares):
    if None in shares:
        return ""
    return f"{100 * fmean(shares):.1f}" + f" ({100 * min(shares):.1f}–{100 * max(shares):.1f})" * (len(shares) > 1)


def head(titles):
    row(titles)
    row(["---"] * len(titles))


def row(cells):
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["headline", "demo", "grid", "cifar10"])
    parser.add_argument("--out", type=Path, default=Path("runs/theft"))
    parser.add_argument("--cifar10", default="cifar10", help="the path of an .npz copy, if it cannot be downloaded")
    arguments = parser.parse_args()
    if arguments.table == "grid":
        grid(arguments.out)
    elif arguments.table == "headline":
        over_seeds(demo_rows(HEADLINE, start="attack.start_round=1"), arguments.out)
    elif arguments.table == "demo":
        rows = demo_rows(ON_MORE_SEEDS)
        rows["linear-head on resnet20, cut at 10"] = [("demo", [*COMMON, *LINEAR_HEAD, f"seed={it}"]) for it in SEEDS]
        over_seeds(rows, arguments.out)
    else:
        data = [*COMMON, f"data.source={arguments.cifar10}", "data.train_samples=12000", "data.test_samples=3000"]
        rows = {
            name: [("emgan-cifar10-small", [*data, *changes, f"seed={seed}"]) for seed in seeds]
            for table, seeds in ((CIFAR, SEEDS), (CIFAR_ON_ONE_SEED, SEEDS[:1]))
            for name, changes in table.items()
        }
        over_seeds(rows, arguments.out)
