"""Decoding image files once, into a file in the cache that later runs map into memory."""

import hashlib
import math
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from joblib import cpu_count
from rich.console import Console
from rich.progress import Progress

from splitrange.data.dataset import Pixels
from splitrange.data.images.bit_depth import Levels, scales_of
from splitrange.data.images.decoding import ImageHeader, read_header, read_image
from splitrange.data.images.listing import Entry, Listing
from splitrange.data.scratch import private_folder, with_room
from splitrange.errors import InputError
from splitrange.settings.data_settings import DataSettings, usual_size

# Raise it when the same files would decode to other pixels.
_DECODING = 1
_FILES_A_JOB, _MOST_NAMED = 16, 10


def stored(listing: Listing, data: DataSettings) -> Pixels:
    """A row for each entry. A change to any file makes a new store, which takes the old one's place."""
    source, contents = _digest(os.fsencode(listing.source)), hashlib.sha256(repr((_DECODING, data.bits)).encode())
    for entry in listing.entries:
        status = (listing.root / entry.file).stat()
        contents.update(ascii((entry.file, entry.site, status.st_size, status.st_mtime_ns)).encode())
    folder, name = private_folder(), f"{source}-{contents.hexdigest()[:16]}"
    # One that was made at the usual size also serves a run that names that size, as a run's settings.toml does.
    for path in (folder / f"{name}-{data.size or 'usual'}.npy", folder / f"{name}-usual.npy"):
        if (store := _mapped(path)) is not None and data.size in (None, store.shape[1]):
            return store
    for old in folder.glob(f"{source}-*.npy"):
        if not old.name.startswith(name):
            old.unlink(missing_ok=True)
    _decode(listing, data, path := folder / f"{name}-{data.size or 'usual'}.npy")
    return np.asarray(np.load(path, mmap_mode="r"))


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]


def _mapped(path: Path) -> Pixels | None:
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except OSError, ValueError, EOFError:  # absent, or cut short
        return None


def _decode(listing: Listing, data: DataSettings, path: Path) -> None:
    files = [entry.file for entry in listing.entries]
    headers = list(_each("Looking at the images", len(files), lambda row: read_header(listing.root / files[row])))
    size = data.size or usual_size(statistics.median_high(it.side for it in headers))
    channels = 1 if all(it.is_grey for it in headers) else 3
    scales, shape = _scales(listing.entries, headers, data.bits), (len(files), size, size, channels)

    def read(row: int) -> Pixels:
        return read_image(listing.root / files[row], size, channels, scales.get(row))

    with tempfile.TemporaryDirectory(dir=with_room(path.parent, math.prod(shape))) as unfinished:
        with (partial := Path(unfinished, path.name)).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
            file.writelines(pixels.tobytes() for pixels in _each("Decoding the images", len(files), read))
        partial.replace(path)


def _scales(entries: Sequence[Entry], headers: Sequence[ImageHeader], bits: int | None) -> dict[int, Levels]:
    """By site, as each has its own scanner. Never by class, which would write the label into the image."""
    sites: dict[str, dict[int, Levels]] = defaultdict(dict)
    for row, (entry, header) in enumerate(zip(entries, headers, strict=True)):
        if header.extremes:
            sites[entry.site][row] = header.extremes
    return {row: it for own in sites.values() for row, it in zip(own, scales_of([*own.values()], bits), strict=True)}


def _each[Result](doing: str, count: int, read: Callable[[int], Result]) -> Iterator[Result]:
    """In order, on every core: Pillow lets go of the interpreter while it decodes. Names the unreadable files."""
    problems: list[str] = []

    def job(start: int) -> list[Result]:
        results = []
        for row in range(start, min(start + _FILES_A_JOB, count)):
            try:
                results.append(read(row))
            except InputError as error:
                problems.extend(error.problems)
        return results

    starts, cores = range(0, count, _FILES_A_JOB), cpu_count()
    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with bar, ThreadPoolExecutor(cores) as pool:
        task = bar.add_task(doing, total=count)
        # A wave at a time, so that a slow disk does not leave decoded images waiting in memory.
        for wave in range(0, len(starts), 8 * cores):
            for results in pool.map(job, starts[wave : wave + 8 * cores]):
                bar.advance(task, len(results))
                yield from results
            if len(problems) > _MOST_NAMED:
                raise InputError(*sorted(problems)[:_MOST_NAMED], "more files than these cannot be used")
    if problems:
        raise InputError(*sorted(problems))
