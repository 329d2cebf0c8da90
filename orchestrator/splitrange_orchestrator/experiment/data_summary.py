"""What was read from `data.source`, so that a misreading shows before any score does."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from splitrange.data.dataset import Indices
from splitrange_orchestrator.experiment.prepare import Experiment, chosen_images
from splitrange_orchestrator.units import counted, plain_text

_MOST_NAMED = 12


def describe_images(experiment: Experiment) -> Iterator[str]:
    data = chosen_images(experiment)
    yield (
        f"{len(data.train):,} training and {counted(len(data.test), 'test image')}, in {len(data.classes):,} classes: "
        f"{_counts(data.classes, np.concatenate([data.train.labels, data.test.labels]))}."
    )
    if data.train.sites is not None:
        yield f"Training images by site: {_counts(data.sites, data.train.sites)}."
        if all(any(map(str.isdigit, name)) for name in data.sites) and os.path.isdir(experiment.settings.data.source):
            yield "If those are patients, set data.layout = group/class, so that none is in both sets."
    yield from (*data.notes, *experiment.model_info.notes)
    own = experiment.model_info.classes
    if len(own) == len(data.classes) and not experiment.settings.data.classes and own[0] != "LABEL_0":
        pairs = ", ".join(plain_text(f"{its} for {ours}") for its, ours in zip(own[:3], data.classes, strict=False))
        yield f"The model's labels are not these classes, and are taken in order: {pairs}. data.classes sets another."


def _counts(names: Sequence[str], places: Indices) -> str:
    counts = np.bincount(places, minlength=len(names))
    listed = ", ".join(
        f"{plain_text(name)} ({count:,})" for name, count in zip(names[:_MOST_NAMED], counts, strict=False)
    )
    if len(rest := counts[_MOST_NAMED:]):
        return f"{listed}, and {len(rest):,} more ({rest.min():,} to {rest.max():,} each)"
    return listed
