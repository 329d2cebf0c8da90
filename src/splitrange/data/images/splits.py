"""From a listing of files to training and test images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from splitrange.data.dataset import MAX_CLASSES, TEST_SHARE, Dataset, Images, Indices
from splitrange.data.duplicates import digests_of, without_seen_tests
from splitrange.data.images.cache import stored
from splitrange.data.images.classes import are_numbers, spellings
from splitrange.data.images.listing import TEST, VALIDATION, Entry, Listing, folded, tidy
from splitrange.seeds import random_stream
from splitrange.settings.data_settings import DataSettings


def load_listing(listing: Listing, data: DataSettings, seed: int) -> Dataset:
    entries, notes = sorted(listing.entries), list(listing.notes)
    if {TEST, VALIDATION} <= {entry.split for entry in entries}:
        notes.append(f"Validation images left out: {sum(entry.split == VALIDATION for entry in entries):,}.")
        entries = [entry for entry in entries if entry.split != VALIDATION]
    spelled = spellings((entry.label for entry in entries), [tidy(name) for name in data.classes])
    notes += [f"Took {name} and {usual} for one class." for name, usual in spelled.items() if name != usual]
    # Folders go in torchvision's order, in which 10 comes before 2, since most models were trained on that.
    is_numeric = listing.source.is_file() and are_numbers(spelled)
    classes = sorted(set(spelled.values()), key=int if is_numeric else str)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise ValueError(f"its images must fall in 2 to {MAX_CLASSES} classes, not {len(classes)}")
    labels = _places([spelled[entry.label] for entry in entries], classes)
    if lonely := [repr(classes[label]) for label in np.flatnonzero(np.bincount(labels) == 1)]:
        notes.append(f"Classes with a single image, perhaps misspelt: {', '.join(lonely[:10])}.")
    images = Images(stored(listing._replace(entries=entries), data), labels)
    is_test = _is_test(entries, labels, seed, digests := digests_of(images))
    if len(untrained := np.setdiff1d(labels[is_test], labels[~is_test])):
        raise ValueError(f"the class {classes[untrained[0]]!r} has test images only; correct its name, or add some")
    spelled = spellings(entry.site for entry in entries)
    sites = sorted({spelled[entry.site] for entry, held in zip(entries, is_test, strict=True) if not held} - {""})
    if images.shape[-1] > 1 and all((part.pixels[..., :1] == part.pixels).all() for part in images.slices()):
        images = replace(images, channels=1)  # grey pictures, saved as colour
    train, test = images.take(np.flatnonzero(~is_test)), images.take(np.flatnonzero(is_test))
    if sites:
        train = replace(train, sites=_places([spelled[entries[row].site] for row in np.flatnonzero(~is_test)], sites))
    dataset = Dataset(train, test, tuple(classes), tuple(sites), [entry.file for entry in entries], tuple(notes))
    return without_seen_tests(dataset, *(list(compress(digests, it)) for it in (~is_test, is_test)))


def _places(names: Sequence[str], order: Sequence[str]) -> Indices:
    places = {name: place for place, name in enumerate(order)}
    return np.array([places[name] for name in names], np.int64)


def _is_test(entries: Sequence[Entry], labels: Indices, seed: int, digests: Sequence[bytes]) -> NDArray[np.bool_]:
    """A group is never on both sides: a model knows a patient again, and would seem better than it is."""
    groups: dict[str | bytes, list[int]] = defaultdict(list)
    for row, entry in enumerate(entries):
        groups[folded(entry.group) or digests[row]].append(row)
    is_test = np.array([entry.split in (TEST, VALIDATION) for entry in entries])
    if not is_test.any():
        return _held_out(list(groups.values()), labels, random_stream(seed, "test split"))
    for rows in (rows for group, rows in groups.items() if isinstance(group, str)):
        if len(sides := {bool(is_test[row]): entries[row] for row in rows}) > 1:
            raise ValueError(
                f"the group {sides[True].group!r} has {sides[False].file} for training and {sides[True].file} "
                "for testing; put all of it on one side"
            )
    return is_test


def _held_out(groups: list[list[int]], labels: Indices, random: np.random.Generator) -> NDArray[np.bool_]:
    """Whole groups, to a fifth of each class. A group counts under its rarest class, so that class gets its share."""
    rarity, strata = np.bincount(labels).tolist(), defaultdict(list)
    for rows in groups:
        strata[min(labels[rows].tolist(), key=lambda label: (rarity[label], label))].append(rows)
    is_test = np.zeros(len(labels), np.bool_)
    for _, members in sorted(strata.items()):
        members = [members[place] for place in random.permutation(len(members))]
        sizes = np.cumsum([len(rows) for rows in members])
        nearest = int(np.abs(sizes - TEST_SHARE * sizes[-1]).argmin())
        for rows in members[: min(nearest + 1, len(members) - 1)]:
            is_test[rows] = True
    if not is_test.any():
        raise ValueError("no class has two unlike images of different groups, so none can be held out; add some")
    return is_test
