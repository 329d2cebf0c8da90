"""Which names are one class, and the classes' order, which is that of the model's outputs."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from splitrange.data.dataset import Dataset
from splitrange.data.listing import folded, tidy


def spellings(names: Iterable[str], kept_apart: Collection[str] = ()) -> dict[str, str]:
    """Each name's commonest spelling, among those that differ from it only in letter case."""
    counts = Counter(names)
    commonest = {folded(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: name if name in kept_apart else commonest[folded(name)] for name in counts}


def are_numbers(names: Iterable[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names)


def in_order(data: Dataset, order: Sequence[str]) -> Dataset:
    """`order` may name classes that have no image. Labels that are numbers count into it from 0."""
    order = tuple(map(tidy, order))
    places = {folded(name): place for place, name in enumerate(order)} | {name: at for at, name in enumerate(order)}
    if are_numbers(data.classes) and not are_numbers(order):
        places = {str(place): place for place in range(len(order))}
    if unlisted := [name for name in data.classes if name not in places and folded(name) not in places]:
        raise ValueError(f"its class {unlisted[0]!r} is not in data.classes; list every class, in the model's order")
    new = np.array([places[name if name in places else folded(name)] for name in data.classes], np.int64)
    train, test = (replace(images, labels=new[images.labels]) for images in (data.train, data.test))
    return replace(data, train=train, test=test, classes=order)
