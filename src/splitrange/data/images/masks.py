"""Telling the segmentation masks that come with many data sets from the images themselves."""

import os
import re
from contextlib import suppress
from pathlib import Path

from PIL import Image

Folder = tuple[str, ...]

_IMAGES = re.compile(r"(images?|imgs?|scans?|photos?|originals?|raw|jpegimages)", re.IGNORECASE)
_MASK = r"(masks?|segs?|segmentations?|annotations?|labels?|superpixels|gt|ground[ _-]?truths?)"
_MASKS = re.compile(rf"(.*[ _-])?{_MASK}", re.IGNORECASE)
_MASK_OF = re.compile(rf"(.+?)[ _.-]{_MASK}([ _-]?\d+)?", re.IGNORECASE)


def find_masks(images: dict[Folder, list[str]]) -> set[str]:
    """Only beside their images: `mask` is a class where the other is `no_mask`."""
    holders = {folder[:at] for folder in images for at, name in enumerate(folder) if _IMAGES.fullmatch(name)}
    masks: set[str] = set()
    for folder, files in images.items():
        if any(folder[:at] in holders and _MASKS.fullmatch(name) for at, name in enumerate(folder)):
            masks.update(files)
        else:
            stems = set(map(stem_of, files))
            masks.update(it for it in files if (named := _MASK_OF.fullmatch(stem_of(it))) and named[1] in stems)
    return masks


def looks_like_mask(file: Path) -> bool:
    """It has only a few shades."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as picture:
        return picture.convert("L").getcolors(16) is not None
    return False


def stem_of(file: str) -> str:
    return os.path.splitext(file.rpartition("/")[2])[0]  # noqa: PTH122 (several times quicker)
