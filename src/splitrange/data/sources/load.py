"""Loading a data source, whole. Arrays keep their own image size, and files are decoded at the run's."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from splitrange.data.dataset import MAX_CLASSES, TEST_SHARE, Dataset
from splitrange.data.duplicates import digests_of, without_seen_tests
from splitrange.data.images import sheets
from splitrange.data.images.classes import in_order
from splitrange.data.images.csv_listing import list_table
from splitrange.data.images.folders import list_folder
from splitrange.data.images.splits import load_listing
from splitrange.data.partition import stratified_order
from splitrange.data.sources.downloads import DOWNLOADS, download
from splitrange.data.sources.imagenet import IMAGENET12, list_imagenet12
from splitrange.data.sources.npz import read_npz
from splitrange.errors import InputError
from splitrange.seeds import random_stream
from splitrange.settings.data_settings import DataSettings

SAMPLE = "fashion-sample"
NAMED_SOURCES = (SAMPLE, *DOWNLOADS, IMAGENET12)


def load_source(data: DataSettings, seed: int, key: str = "data.source") -> Dataset:
    """`key` is the setting that named it, for messages."""
    try:
        dataset = _load(data, seed)
        return in_order(dataset, data.classes) if data.classes else dataset
    except (OSError, ValueError) as error:
        raise InputError(f"{key} = {data.source}: {error}") from error


def is_at_hand(data: DataSettings) -> bool:
    place = data.imagenet if data.source == IMAGENET12 else data.source
    return place == SAMPLE or (place not in DOWNLOADS and Path(place).exists())


def _load(data: DataSettings, seed: int) -> Dataset:
    path = Path(data.source)
    if data.source == SAMPLE:
        return _from_npz(Path(__file__).parents[1] / "fashion_sample" / "images.npz", None, seed=0)
    if data.source in DOWNLOADS:
        return download(data.source)
    if data.source == IMAGENET12:
        return load_listing(list_imagenet12(data.imagenet), data, seed)
    if path.is_dir():
        return load_listing(list_folder(path, data.layout), data, seed)
    if not path.is_file():
        raise ValueError(
            "there is no such file or folder; give a folder of images, a CSV or an .npz file, "
            f"or one of: {', '.join(NAMED_SOURCES)}"
        )
    if path.suffix.lower() in sheets.SUFFIXES:
        return load_listing(list_table(path, data.classes), data, seed)
    arrays = _from_npz(path, data.bits, seed, data.classes)
    return without_seen_tests(arrays, digests_of(arrays.train), digests_of(arrays.test))


def _from_npz(path: Path, bits: int | None, seed: int, listed: Collection[str] = ()) -> Dataset:
    train, test, classes = read_npz(path, bits, listed)
    if len(np.unique(train.labels)) < 2 or len(classes) > MAX_CLASSES:
        raise ValueError(f"its training images must fall in 2 to {MAX_CLASSES} classes")
    if test is None:
        order = stratified_order(train, random_stream(seed, "test split"))
        held_out = max(1, round(len(train) * TEST_SHARE))
        train, test = train.take(order[held_out:]), train.take(order[:held_out])
    return Dataset(train, test, classes)
