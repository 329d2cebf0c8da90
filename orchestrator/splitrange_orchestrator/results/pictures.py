"""Images for a page."""

import io

from PIL import Image

from splitrange.data.dataset import Pixels

# In the folder of a run with the decoder: the first few images, side by side.
ORIGINALS, RECONSTRUCTIONS = "originals.png", "reconstructions.png"
_LARGEST_WIDTH = 128


def png(pixels: Pixels, across: int = 1) -> bytes:
    """Of (height, width, channels), `across` images wide: the first three channels as colour, or the first as grey."""
    file = io.BytesIO()
    image = Image.fromarray(pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0])
    image.thumbnail((across * _LARGEST_WIDTH, image.height))
    image.save(file, "png")
    return file.getvalue()
