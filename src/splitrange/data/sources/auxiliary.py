"""Unlabelled images that an attacker brings from elsewhere."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from splitrange.data.dataset import Dataset, Images
from splitrange.data.sources.load import load_source
from splitrange.errors import InputError
from splitrange.seeds import random_stream
from splitrange.settings.data_settings import DataSettings

SHAPES = "shapes"
_FEWEST, _MOST_IMAGES, _MOST_PIXELS = 256, 4096, 2**24
_SHAPES_SIDE, _MOST_SHAPES = 64, 24


def load_auxiliary(source: str, data: Dataset, settings: DataSettings, seed: int, key: str) -> Images:
    """With the run's channels, and few enough to be sent at its size. Every label is 0. `key` named the source."""
    assert settings.size is not None
    count, random = min(_MOST_IMAGES, max(_FEWEST, _MOST_PIXELS // settings.size**2)), random_stream(seed, "auxiliary")
    if source == SHAPES:
        pixels = np.stack([_shapes(random) for _ in range(count)])
    else:
        images = load_source(
            DataSettings(source=source, size=settings.size, imagenet=settings.imagenet), seed, key
        ).train
        pixels = images.take(random.permutation(len(images))[:count]).pixels
        theirs = {image.tobytes() for image in pixels if image.min() < image.max()}
        own = (replace(part, channels=pixels.shape[-1]) for it in (data.train, data.test) for part in it.slices())
        if any(image.tobytes() in theirs for part in own for image in part.pixels):
            raise InputError(
                f"{key} = {source} has images of data.source, so the attack would not be data-free; name other images"
            )
    if pixels.shape[-1] != (channels := settings.channels or data.train.shape[-1]):
        pixels = pixels[..., :3].mean(-1, keepdims=True).round().astype(np.uint8).repeat(channels, -1)
    return Images(pixels, np.zeros(len(pixels), np.int64))


def _shapes(random: np.random.Generator) -> np.ndarray:
    """Overlapping discs and boxes of all sizes have the edges and flat parts of photographs ("dead leaves")."""
    count = random.integers(2, _MOST_SHAPES)
    colours = (random.uniform(0, 255, (count + 1, 1)) + random.normal(0, 30, (count + 1, 3))).clip(0, 255).astype(int)
    centres = random.uniform(0, _SHAPES_SIDE, (count, 2))
    radii = _SHAPES_SIDE / 2 * 0.1 ** np.sort(random.random((count, 1)), 0) * random.uniform(0.5, 1.5, (count, 2))
    image = Image.new("RGB", (_SHAPES_SIDE, _SHAPES_SIDE), tuple(colours[-1].tolist()))
    canvas = ImageDraw.Draw(image)
    for box, colour in zip(np.hstack([centres - radii, centres + radii]).tolist(), colours.tolist(), strict=False):
        (canvas.ellipse if random.random() < 0.5 else canvas.rectangle)(box, tuple(colour))
    return np.asarray(image)
