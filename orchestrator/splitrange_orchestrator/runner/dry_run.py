"""`splitrange run --dry-run`: what a run would do, in tables."""

import math

import numpy as np
import torch
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from splitrange.compute import Compute
from splitrange.data.partition import share_out
from splitrange.models.cuts import list_cuts
from splitrange.models.halves import build_model
from splitrange_orchestrator.experiment.prepare import Experiment, chosen_images
from splitrange_orchestrator.launch.estimates import estimate
from splitrange_orchestrator.launch.memory import Memory, estimate_memory, machine_memory, require_room
from splitrange_orchestrator.units import dimensions, duration

_MOST_CLASS_COLUMNS = 12
_LARGEST_TRIED = 64
_UNWRAPPED = 10_000


def show_dry_run(experiment: Experiment, console: Console) -> None:
    spec, settings, memory = experiment.spec, experiment.settings, estimate_memory(experiment)
    standardising = [it if isinstance(it, str) else list(it) for it in (settings.data.mean, settings.data.deviation)]
    lines = [
        f"Images are {dimensions((spec.channels, spec.size, spec.size))}; mean {standardising[0]}, deviation "
        f"{standardising[1]}. The model starts {'trained' if experiment.model_info.is_trained else 'untrained'}, and "
        f"learns by {settings.train.optimiser} at {settings.train.lr:g}.",
        "Classes, in the order of the model's outputs: " + ", ".join(experiment.source.classes),
        "",
        _counts(experiment),
        "",
        *([_cuts(experiment), ""] if experiment.is_split else []),
        _cost(experiment, memory),
    ]
    if not console.is_terminal:
        console.width = _UNWRAPPED
    for line in lines:
        console.print(Text(line) if isinstance(line, str) else line)
    console.print(Text("\n".join(filter(None, [require_room(memory), "Nothing was started."]))))


def _counts(experiment: Experiment) -> Table:
    data, settings = chosen_images(experiment), experiment.settings
    shards, is_narrow = share_out(data.train, settings), len(data.classes) <= _MOST_CLASS_COLUMNS
    names = (
        data.sites if settings.data.partition == "natural" else [f"client {it + 1}" for it in range(len(shards.honest))]
    )
    holders = [*zip(names, shards.honest, strict=True), ("attacker", shards.attacker), ("test", data.test)]
    table = _table("images", "all", *(data.classes if is_narrow else ("classes", "fewest of one", "most of one")))
    for name, images in holders:
        if len(images):
            counts = np.bincount(images.labels, minlength=len(data.classes))
            figures = counts if is_narrow else (np.count_nonzero(counts), counts[counts > 0].min(), counts.max())
            table.add_row(Text(name), *(f"{count:,}" for count in (len(images), *figures)))
    return table


def _cost(experiment: Experiment, memory: Memory) -> str:
    if not memory.is_on_gpu and memory.total > machine_memory():  # even a few steps might not fit
        return f"Roughly {decimal(memory.total)} of memory."
    cost, is_probed = estimate(experiment), experiment.settings.inversion.attack != "none"
    return (
        f"Roughly {duration(cost.seconds)}, {decimal(memory.total)} of memory and {decimal(cost.traffic_bytes)} "
        f"of traffic.{' The inversion attack adds to the time.' * is_probed}"
    )


def _cuts(experiment: Experiment) -> Table:
    spec, train = experiment.spec, experiment.settings.train
    value_bytes = Compute.choose(train.device, train.precision).value_bytes
    # Shapes without values, where those would take long.
    with torch.device("meta" if spec.is_built_in and spec.size > _LARGEST_TRIED else "cpu"):
        cuts = list_cuts(build_model(spec), spec)[0]
    table = _table("model.cut", "or count", "activation", "bytes a sample", "client's work", "")
    for cut in cuts:
        table.add_row(
            Text(cut.written),
            str(cut.layers) * cut.is_counted,
            dimensions(cut.shape),
            f"{value_bytes * math.prod(cut.shape):,}",
            f"{cut.work:.0%}",
            "this run" * (spec.cut in (cut.name, cut.layers)),
        )
    return table


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=None, pad_edge=False)
    for name in others:
        table.add_column(Text(name), justify="right")
    return table
