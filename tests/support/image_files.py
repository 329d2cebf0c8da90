"""Writing folders of images, and reading them back."""

import os
import zlib

import numpy as np
from PIL import Image

from splitrange.data.sources.load import load_source
from splitrange.settings.data_settings import DataSettings


def load(path, seed=0, **keys):
    return load_source(DataSettings(source=str(path), **keys), seed)


def put(root, *files, pixels=None):
    """Unless `pixels` are given, no two are alike."""
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        own = np.random.default_rng(zlib.crc32(os.fsencode(file))).integers(0, 256, (16, 16), np.uint8)
        Image.fromarray(own if pixels is None else pixels).save(root / file, "png")
    return root


def named(data, images):
    return {data.files[row]: data.classes[label] for row, label in zip(images.rows, images.labels, strict=True)}
