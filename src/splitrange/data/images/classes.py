"""Which names are one class, and the classes' order, which is that of the model's outputs."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from splitrange.data.dataset import Dataset
from splitrange.data.images.listing import folded, tidy

# What R, pandas, databases and spreadsheets leave in an empty cell, and spreadsheets' errors in any language.
_MISSING = re.compile(r"|na|n/a|<na>|nan|nat|null|\\n|[-–?.]|#n/?[avdb]|#[\w/¡¿.]+[!?]|#{3,}|err:\d+", re.IGNORECASE)


def spellings(names: Iterable[str], kept_apart: Collection[str] = ()) -> dict[str, str]:
    """Among the names that differ only in letter case, the commonest; or only in leading zeros, the shortest."""
    counts = Counter(names)
    ranked = sorted(counts, key=lambda name: (-len(name) * name.isdigit(), counts[name], name))
    usual = {folded(name): name for name in ranked}
    return {name: name if name in kept_apart else usual[folded(name)] for name in counts}


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def whole(cell: str) -> str:
    """A data frame writes 1 as 1.0, a spreadsheet as 1,000 or +1, and numpy as 1.000e+00."""
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return re.sub(r"^\+?(-?[0-9]+)([.,]0*)?$", r"\1", cell)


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
