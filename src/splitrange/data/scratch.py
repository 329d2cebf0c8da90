"""Room on disk for images that need not fit in memory."""

import math
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

IN_MEMORY_BYTES = 2**23


def cache_folder() -> Path:
    return Path(os.environ.get("SPLITRANGE_CACHE", "~/.cache/splitrange")).expanduser()


def private_folder(room: int) -> Path:
    """In the cache, for its owner alone. Room is checked first: a mapped file on a full disk kills its process."""
    folder = cache_folder() / "images"
    advice = "name another folder in SPLITRANGE_CACHE"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"the cache {folder} cannot be made ({error.strerror}); {advice}") from error
    if room > (free := shutil.disk_usage(folder).free):
        raise OSError(f"the images need {room / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f}; {advice}")
    return folder


def scratch_pixels(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """A large array is mapped from a file without a name, which goes when the process does."""
    if (size := math.prod(shape)) <= IN_MEMORY_BYTES:
        return np.empty(shape, np.uint8)
    with tempfile.TemporaryFile(dir=private_folder(size)) as file:
        return np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))
