"""Reading images and labels from an `.npz` file."""

import math
import tempfile
import zipfile
import zlib
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrange.data.dataset import Images, Pixels
from splitrange.data.images.bit_depth import Levels, scale_of
from splitrange.data.images.classes import is_missing, spellings, whole
from splitrange.data.images.listing import tidy
from splitrange.data.scratch import IN_MEMORY_BYTES, scratch_folder, scratch_pixels

MAX_BYTES = 2**40
_CHANNELS = (1, 2, 3, 4)
_SLICE_VALUES = 2**20
# Each array's usual names, the preferred first. MedMNIST has `train_images`.
_NAMES = {
    "x_train": ("x_train", "train_x", "train_images", "x", "images"),
    "y_train": ("y_train", "train_y", "train_labels", "y", "labels"),
    "x_test": ("x_test", "test_x", "test_images"),
    "y_test": ("y_test", "test_y", "test_labels"),
    "classes": ("classes", "class_names"),
}

Array = NDArray[Any]


def read_npz(
    path: Path, bits: int | None, listed: Collection[str] = ()
) -> tuple[Images, Images | None, tuple[str, ...]]:
    """The training images, the test images if there are any, and the class names. `listed` are known ones."""
    try:
        arrays = _load(path)
    except (EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(error) from error
    splits = ["train", "test"] if {"x_test", "y_test"} & arrays.keys() else ["train"]
    if missing := [key for split in splits for key in (f"x_{split}", f"y_{split}") if key not in arrays]:
        raise ValueError(f"it has no {' or '.join(missing)}; save it as np.savez(file, x_train=..., y_train=...)")
    given = [_flat_labels(arrays, split) for split in splits]
    if "classes" not in arrays and all(it.dtype.kind == "U" for it in given):
        given = _spelt_alike(given, listed)
    labels, classes = _index_labels(given, arrays.get("classes"))
    pixels = [_channels_last(arrays, split) for split in splits]
    scale = _common_scale(pixels, bits)
    train, *test = (Images(_to_bytes(images, scale), its) for images, its in zip(pixels, labels, strict=True))
    return train, test[0] if test else None, classes


def _load(path: Path) -> dict[str, Array]:
    if not zipfile.is_zipfile(path):
        raise ValueError("this is not a whole .npz file; write one with np.savez, or give a folder or a .csv file")
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise ValueError(f"it unpacks to {size / 2**40:.1f} TiB, over the limit of 1; use fewer or smaller images")
        members = {it.filename.lower().removesuffix(".npy"): it for it in archive.infolist()}
        found = {key: [members[name] for name in names if name in members] for key, names in _NAMES.items()}
        return {key: _read_array(archive, its[0]) for key, its in found.items() if its}


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    try:
        if member.file_size <= IN_MEMORY_BYTES:
            with archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        # The mapping outlasts the file's name.
        with tempfile.TemporaryDirectory(dir=scratch_folder(member.file_size)) as folder:
            return np.asarray(np.lib.format.open_memmap(archive.extract(member, folder), "r+"))
    except (ValueError, MemoryError) as error:
        key = member.filename.removesuffix(".npy")
        raise ValueError(f"{key} cannot be read ({error}); save it as plain numbers or strings") from error


def _channels_last(arrays: dict[str, Array], split: str) -> Array:
    images = arrays[f"x_{split}"]
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4 and images.shape[-1] in _CHANNELS:
        return images
    if images.ndim == 4 and images.shape[1] in _CHANNELS:
        return np.moveaxis(images, 1, -1)
    raise ValueError(
        f"x_{split} has shape {images.shape}; give it (count, height, width), "
        "or that with 1 to 4 channels last or after the count"
    )


def _common_scale(splits: list[Array], bits: int | None) -> Levels:
    """One for both splits, so that a dark test set is not read differently from the training set."""
    if len({images.shape[-1] for images in splits}) > 1:
        raise ValueError("x_train and x_test differ in their number of channels; give them the same")
    if any(images.dtype.kind not in "buif" or not images.size for images in splits):
        raise ValueError("its images are empty or not numbers; save them as uint8")
    lows, highs = (np.array([float(extreme(images)) for images in splits]) for extreme in (np.min, np.max))
    lowest, highest = lows.min(), highs.max()
    # Standardising has lost what black and white were.
    is_standardised = splits[0].dtype.kind == "f" and lowest < -0.25 and max(-lowest, highest) > 1 and highest < 255
    if not np.isfinite([lowest, highest]).all() or is_standardised:
        raise ValueError(f"pixels run from {lowest:g} to {highest:g}; scale them to 0 to 255, or 0 to 1")
    if highs.min() < 2 <= highest or 15 * highs.min() < highest > 255:
        raise ValueError(f"x_train runs to {highs[0]:g} and x_test to {highs[1]:g}; give them the same scale")
    return scale_of(lowest, highest, bits if splits[0].itemsize > 1 else None)


def _to_bytes(images: Array, scale: Levels) -> Pixels:
    if images.dtype == np.uint8 and scale == (0, 255) and images.flags.c_contiguous:
        return images
    pixels, count = scratch_pixels(images.shape), max(1, _SLICE_VALUES // images[0].size)
    for start in range(0, len(images), count):
        pixels[start : start + count] = scale.to_bytes(images[start : start + count])
    return pixels


def _flat_labels(arrays: dict[str, Array], split: str) -> Array:
    labels, images = arrays[f"y_{split}"], arrays[f"x_{split}"]
    if labels.shape[:1] != images.shape[:1]:
        raise ValueError(f"x_{split} has shape {images.shape} but y_{split} {labels.shape}; give one label an image")
    if labels.ndim == 2 and labels.shape[1] > 1 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return np.asarray(labels.argmax(1))
    if labels.ndim == 0 or math.prod(labels.shape[1:]) != 1:
        raise ValueError(f"y_{split} has shape {labels.shape}; give one label an image, or one-hot rows")
    labels = labels.reshape(-1)
    if labels.dtype.kind in "US":
        return _text(labels)
    if labels.dtype.kind not in "buif" or not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise ValueError(f"y_{split} holds values that are neither whole numbers nor names; give class labels")
    return labels.astype(np.int64)


def _spelt_alike(splits: list[Array], listed: Collection[str]) -> list[Array]:
    names = [[whole(tidy(it)) for it in labels.tolist()] for labels in splits]
    spelled = spellings(chain(*names), listed)
    if missing := [it for it in spelled if is_missing(it) and it not in listed]:
        raise ValueError(f"its label {missing[0]!r} is no class; take those images out, or list it in data.classes")
    return [np.array([spelled[it] for it in labels]) for labels in names]


def _index_labels(splits: list[Array], names: Array | None) -> tuple[list[NDArray[np.int64]], tuple[str, ...]]:
    if len({labels.dtype.kind for labels in splits}) > 1:
        raise ValueError("of y_train and y_test, one holds names and the other numbers; give them the same kind")
    if names is None:
        values = np.unique(splits[0])
        classes = tuple(map(str, values))
    else:
        classes = tuple(map(str, _text(names.reshape(-1))))
        values = np.array(classes) if splits[0].dtype.kind == "U" else np.arange(len(classes))
    for labels in splits:
        if len(strangers := np.setdiff1d(labels, values)):
            where = "y_train" if names is None else f"the {len(classes)} classes (numbered from 0)"
            raise ValueError(f"the label {strangers[0]} is not in {where}; add it there, or correct the label")
    order = np.argsort(values)
    return [order[np.searchsorted(values, labels, sorter=order)].astype(np.int64) for labels in splits], classes


def _text(values: Array) -> Array:
    return np.strings.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
