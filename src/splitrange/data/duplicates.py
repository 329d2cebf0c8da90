"""Images that occur twice. One that a model has learned by heart must not test it."""

import hashlib
from dataclasses import replace

import numpy as np

from splitrange.data.dataset import Dataset, Images


def digests_of(images: Images) -> list[bytes]:
    return [hashlib.sha256(np.ascontiguousarray(it).data).digest() for part in images.slices() for it in part.pixels]


def without_seen_tests(data: Dataset, train: list[bytes], test: list[bytes]) -> Dataset:
    """`train` and `test` are the images' digests."""
    if not (seen := set(train).intersection(test)):
        return data
    is_seen = np.array([it in seen for it in test])
    if is_seen.all():
        raise ValueError("every test image is also a training image; give test images that differ from those")
    rows = data.test.rows
    example = f", such as {data.files[rows[is_seen][0]]}" if data.files and rows is not None else ""
    note = f"Test images left out, as they are training images too: {is_seen.sum():,}{example}."
    return replace(data, test=data.test.take(np.flatnonzero(~is_seen)), notes=(*data.notes, note))
