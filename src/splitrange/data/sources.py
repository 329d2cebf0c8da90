"""Loading a data source, whole and at its own image size."""

import os
from pathlib import Path

import numpy as np

from splitrange.data.dataset import Dataset, Images
from splitrange.data.npz import read_npz
from splitrange.data.partition import stratified_order
from splitrange.errors import InputError
from splitrange.seeds import random_stream

DOWNLOADED_SOURCES = {"cifar10"}
MAX_CLASSES = 1000
_TEST_SHARE = 0.2


def load_source(source: str, seed: int, key: str = "data.source") -> Dataset:
    """`key` is the setting that named it, for messages."""
    if source in NAMED_SOURCES:
        return NAMED_SOURCES[source]()
    path = Path(source)
    if not path.is_file():
        raise InputError(
            f"{key} = {source}, but there is no such file; "
            f"give the path of an .npz file, or one of: {', '.join(NAMED_SOURCES)}"
        )
    return _from_file(path, seed, key)


def is_at_hand(source: str) -> bool:
    return source not in DOWNLOADED_SOURCES and (source in NAMED_SOURCES or Path(source).exists())


def _from_file(path: Path, seed: int, key: str = "data.source") -> Dataset:
    train, test, classes = read_npz(path, key)
    if len(np.unique(train.labels)) < 2 or len(classes) > MAX_CLASSES:
        raise InputError(f"{key} = {path}: its training images must fall in 2 to {MAX_CLASSES} classes")
    if test is None:
        order = stratified_order(train, random_stream(seed, "test split"))
        held_out = max(1, round(len(train) * _TEST_SHARE))
        train, test = train.take(order[held_out:]), train.take(order[:held_out])
    return Dataset(train, test, classes)


def _fashion_sample() -> Dataset:
    return _from_file(Path(__file__).parent / "fashion_sample" / "images.npz", seed=0)


def _cifar10() -> Dataset:
    from torchvision.datasets import CIFAR10  # slow to import, and only this source needs it

    cache = Path(os.environ.get("SPLITRANGE_CACHE", "~/.cache/splitrange")).expanduser()
    try:
        splits = [CIFAR10(cache, train=is_train, download=True) for is_train in (True, False)]
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"data.source = cifar10 is not in {cache} and could not be downloaded ({error}); "
            "put cifar-10-python.tar.gz there, or give the path of an .npz file"
        ) from error
    train, test = (Images(split.data, np.array(split.targets, np.int64)) for split in splits)
    return Dataset(train, test, tuple(splits[0].classes))


NAMED_SOURCES = {"fashion-sample": _fashion_sample, "cifar10": _cifar10}
