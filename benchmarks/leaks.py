"""The selective-encryption paper's table, and the leak against the encrypted fraction, for several models.

Every cell is a run of `inversion-demo` in one sweep under --out. Finished runs are not repeated.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from measured_run import read_run, swept

TRAINED = "rounds=10 clients.count=20 clients.per_round=3 train.batch_size=32 train.steps_per_round=60 train.lr=0.03"
RESNET20 = "model.name=resnet20 inversion.images=4 inversion.iterations=1000"
RESNET50 = "model.name=resnet50 inversion.images=1 inversion.iterations=300"
FROZEN = "inversion.frozen_batch_norm=true"

TABLE = {
    "none": "encryption.fraction=0",
    "Soteria": "encryption.fraction=0 defence.client=soteria",
    "Outpost": "encryption.fraction=0 defence.client=outpost",
    "own 0.1": "encryption.fraction=0.1",
    "own 0.1, noise 1": "encryption.fraction=0.1 encryption.noise=1",
    "full": "encryption.fraction=1",
}
WITHOUT_NOISE = {cell: settings for cell, settings in TABLE.items() if "noise" not in cell}
FRACTIONS = {"own": [0.1, 0.3, 0.5, 0.9], "shared": [0.1, 0.5, 0.9]}
CURVE = {
    f"{mask} {fraction}": f"encryption.mask={mask} encryption.fraction={fraction}"
    for mask, fractions in FRACTIONS.items()
    for fraction in fractions
}
# Each model's settings, and the cells that it runs.
MODELS = {
    "convnet, untrained": ("", CURVE | TABLE),
    "convnet, trained": (TRAINED, CURVE | TABLE),
    "resnet20, trained": (f"{RESNET20} {TRAINED}", CURVE | TABLE),
    "resnet20, untrained, frozen batch norm": (f"{RESNET20} {FROZEN}", CURVE | TABLE),
    "resnet20, untrained": (RESNET20, TABLE),
    "resnet50, untrained, frozen batch norm": (f"{RESNET50} {FROZEN}", WITHOUT_NOISE),
}


def result_of(model, cell):
    return read_run(folder) if (folder := folders.get(f"{model}; {cell}")) else None


def settings_of(model, cell):
    # The row without a defence is the others' control.
    common = [f"data.source={arguments.data}", "data.test_samples=2000", "inversion.control=false"]
    common.append("inversion.attack=ig")
    return [*common, *MODELS[model][0].split(), *MODELS[model][1][cell].split(), *arguments.set]


def row(cell, result, rounds):
    inversion, cost = result["inversion"], result["encryption"]
    naive, adaptive = (inversion["attackers"][name] for name in ("naive", "adaptive"))
    figures = [cell, *(f"{it['psnr']:.1f} / {it['ssim']:.2f}" for it in (naive, adaptive))]
    figures += [f"{max(naive['leaked'], adaptive['leaked'])} of {inversion['images']}"]
    figures += [f"{(cost or inversion)['upload_bytes'] / 1e6:.2f}"]
    if rounds:
        seconds = sum(it["seconds"]["training"] + it["seconds"]["averaging"] for it in rounds[1:]) / len(rounds[1:])
        return [*figures, f"{seconds:.1f}", f"{100 * result['target']['accuracy']:.1f}"]
    return [*figures, f"{inversion['defence_seconds'] + inversion['upload_seconds']:.3f}"]


def print_table(model):
    runs = {cell: run for cell in TABLE if (run := result_of(model, cell))}
    if not runs:
        return
    result, rounds = next(iter(runs.values()))
    floor = result["inversion"]["floor"]
    heads = ["Defence", "Naive", "Adaptive", "Leaked", "MB", *(["Round, s", "Accuracy"] if rounds else ["CPU, s"])]
    print(f"\n{model}; blind guess {floor['psnr']:.1f} / {floor['ssim']:.2f}\n")
    for line in [heads, ["---"] * len(heads), *(row(cell, *run) for cell, run in runs.items())]:
        print(f"| {' | '.join(line)} |")


def draw_curves(path):
    models = [
        model for model, (_, cells) in MODELS.items() if CURVE.keys() <= cells.keys() and result_of(model, "none")
    ]
    figure = Figure((3.1 * len(models), 3.4), layout="constrained")
    for model, axes in zip(models, figure.subplots(1, len(models), squeeze=False)[0], strict=True):
        for mask, colour in [("own", "#d55e00"), ("shared", "#0072b2")]:
            cells = {0: "none", **{fraction: f"{mask} {fraction}" for fraction in FRACTIONS[mask]}, 1: "full"}
            leaks = {
                fraction: run[0]["inversion"] for fraction, cell in cells.items() if (run := result_of(model, cell))
            }
            for attacker, style in [("adaptive", "o-"), ("naive", "x--")]:
                psnrs = [leak["attackers"][attacker]["psnr"] for leak in leaks.values()]
                axes.plot(list(leaks), psnrs, style, color=colour, markersize=4, label=f"{mask} mask, {attacker}")
        axes.axhline(leaks[0]["floor_psnr"], color="#6b7280", linestyle=":", label="blind guess")
        axes.set_title(model.replace(", frozen", ",\nfrozen"), size=10)
        axes.set(xlabel="encrypted fraction", ylabel="PSNR, dB")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar10")
    parser.add_argument("--out", type=Path, default=Path("runs/leaks"))
    parser.add_argument("--only", default="", help="run only the models whose names hold this text")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    wanted = [(model, cell) for model, (_, cells) in MODELS.items() if arguments.only in model for cell in cells]
    folders = swept("inversion-demo", {"; ".join(it): settings_of(*it) for it in wanted}, arguments.out)
    for model in MODELS:
        print_table(model)
    draw_curves(arguments.out / "leaks.png")
