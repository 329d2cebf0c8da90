"""Reading images and labels from an `.npz` file."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from splitrange.data.dataset import Images
from splitrange.errors import InputError

MAX_BYTES = 8 * 2**30
_KEYS = ("x_train", "y_train", "x_test", "y_test", "classes")
_CHANNELS = (1, 2, 3, 4)

Array = NDArray[Any]


def read_npz(path: Path, key: str = "data.source") -> tuple[Images, Images | None, tuple[str, ...]]:
    """The training images, the test images if there are any, and the class names."""
    try:
        arrays = _load(path)
        splits = ["train", "test"] if {"x_test", "y_test"} & arrays.keys() else ["train"]
        if missing := [key for split in splits for key in (f"x_{split}", f"y_{split}") if key not in arrays]:
            raise ValueError(f"it has no {' or '.join(missing)}; save it as np.savez(file, x_train=..., y_train=...)")
        labels, classes = _index_labels([_flat_labels(arrays, split) for split in splits], arrays.get("classes"))
        pixels = _to_bytes([_channels_last(arrays, split) for split in splits])
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{key} = {path}: {error}") from error
    train, *test = (Images(*pair) for pair in zip(pixels, labels, strict=True))
    return train, test[0] if test else None, classes


def _load(path: Path) -> dict[str, Array]:
    if not zipfile.is_zipfile(path):
        raise ValueError("this is not a whole .npz file; write one with np.savez")
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > MAX_BYTES:
            raise ValueError(f"it unpacks to {size / 2**30:.1f} GiB, over the limit of 8; use fewer or smaller images")
        members = {name.lower().removesuffix(".npy"): name for name in archive.namelist()}
        return {key: _read_array(archive, members[key]) for key in _KEYS if key in members}


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    try:
        with archive.open(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)
    except (ValueError, MemoryError) as error:
        key = name.removesuffix(".npy")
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


def _to_bytes(splits: list[Array]) -> list[NDArray[np.uint8]]:
    """One scale for both splits, so that a dark test set is not read differently from the training set."""
    if len({images.shape[-1] for images in splits}) > 1:
        raise ValueError("x_train and x_test differ in their number of channels; give them the same")
    if any(images.dtype.kind not in "buif" or not images.size for images in splits):
        raise ValueError("its images are empty or not numbers; save them as uint8")
    lows, highs = (np.array([float(extreme(images)) for images in splits]) for extreme in (np.min, np.max))
    if not (lows.min() >= 0 and highs.max() <= 255):
        raise ValueError(f"pixels run from {lows.min():g} to {highs.max():g}; scale them to 0 to 255, or 0 to 1")
    # Resizing floats of 0 to 1 can overshoot a little, and no image set of 0 to 255 is this dark.
    is_unit = highs < 2
    if is_unit.any() != is_unit.all():
        raise ValueError("of x_train and x_test, one runs to 1 and the other to 255; give them the same scale")
    if is_unit.all():
        splits = [np.minimum(images * np.float32(255), 255) for images in splits]
    return [np.ascontiguousarray(np.rint(x) if x.dtype.kind == "f" else x, np.uint8) for x in splits]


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
