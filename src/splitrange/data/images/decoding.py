"""Reading one image file."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from splitrange.data.dataset import Pixels
from splitrange.data.images.bit_depth import Levels
from splitrange.errors import InputError

SUFFIXES = frozenset(".jpg .jpeg .jpe .jfif .png .tif .tiff .bmp .webp .gif .pgm .ppm".split())  # noqa: SIM905
MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "F")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B"}

# It warns of large images, which have a limit here, and of damaged metadata, which is not used.
warnings.filterwarnings("ignore", module=r"PIL\.")


class ImageHeader(NamedTuple):
    """`extremes` are those of an image of more than 8 bits."""

    side: int
    is_grey: bool
    extremes: Levels | None


def read_header(path: Path) -> ImageHeader:
    with _opened(path) as image:
        side, is_grey, extremes = max(image.size), image.mode.partition(";")[0] in _GREY_MODES, None
        if (values := _deep_values(image, path)) is not None:
            extremes = Levels(float(values.min()), float(values.max()))
            if not np.isfinite(extremes).all():
                raise ValueError("some of its values are not finite")
        return ImageHeader(side, is_grey, extremes)


def read_image(path: Path, size: int, channels: int, scale: Levels | None) -> Pixels:
    """Upright, on white where it is transparent, and stretched to (size, size, channels)."""
    with _opened(path) as file:
        values = _deep_values(file, path)
        image = _upright(file) if values is None or scale is None else Image.fromarray(scale.to_bytes(values))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB").resize((size, size), Image.Resampling.BILINEAR)
        return np.asarray(image).reshape(size, size, channels)


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    too_large = f"{path} has over {MAX_PIXELS // 10**6} million pixels; shrink it, or take it out"
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        cause = "it is no image that can be read" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"{path} is unreadable ({cause}); replace it, or take it out") from error


def _upright(image: Image.Image) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _deep_values(image: ImageFile.ImageFile, path: Path) -> NDArray[Any] | None:
    if image.mode[0] in "IF":
        return np.asarray(_upright(image))
    tiles = [(tile, tile.args if isinstance(tile.args, tuple) else (tile.args,)) for tile in image.tile]
    if not tiles or str(tiles[0][1][0])[:-1] not in ("RGB;16", "RGBA;16"):
        return None
    # Pillow keeps only the high bytes of 16-bit colour. Read in the other byte order, the file gives the low ones.
    with Image.open(path, formats=_FORMATS) as low:
        for place, (tile, (mode, *rest)) in enumerate(tiles):
            other = str(mode)[:-1] + _OTHER_BYTE[str(mode)[-1]]
            low.tile[place] = tile._replace(args=(other, *rest) if rest else other)
        return np.asarray(np.asarray(_upright(image), np.uint16) << 8 | np.asarray(_upright(low)))[..., :3]
