"""Room on disk for images that need not fit in memory."""

import math
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

IN_MEMORY_BYTES = 2**23
_ADVICE = "name another folder in SPLITRANGE_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get("SPLITRANGE_CACHE", "~/.cache/splitrange")).expanduser()


def private_folder() -> Path:
    """In the cache, for its owner alone."""
    folder = cache_folder() / "images"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"the cache {folder} cannot be made ({error.strerror}); {_ADVICE}") from error
    return folder


def with_room(folder: Path, size: int) -> Path:
    """Checked beforehand, as a mapped file on a full disk kills its process."""
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(f"the images need {size / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f}; {_ADVICE}")
    return folder


def scratch_folder(size: int) -> Path:
    """The system's own is often memory, so it serves only an account that has no cache."""
    try:
        folder = private_folder()
    except OSError:
        folder = Path(tempfile.gettempdir())
    return with_room(folder, size)


def scratch_pixels(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """A large array is mapped from a file without a name, which goes when the process does."""
    if (size := math.prod(shape)) <= IN_MEMORY_BYTES:
        return np.empty(shape, np.uint8)
    with tempfile.TemporaryFile(dir=scratch_folder(size)) as file:
        return np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))
