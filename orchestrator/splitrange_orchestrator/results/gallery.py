"""The images that a run's report shows, as files in its folder."""

import base64
from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from splitrange.data.dataset import Pixels
from splitrange_orchestrator.results.pictures import png

GENERATED = "generated"
_FOLDER = "pictures"
_MOST_SHOWN = 16


def write_row(run_folder: Path, row: str, images: Iterable[Pixels]) -> None:
    (run_folder / _FOLDER).mkdir(exist_ok=True)
    for number, image in enumerate(islice(images, _MOST_SHOWN), 1):
        (run_folder / _FOLDER / f"{row}-{number:02}.png").write_bytes(png(image))


def read_rows(run_folder: Path) -> dict[str, list[str]]:
    """Each row's PNG files, in base64."""
    rows = defaultdict(list)
    for file in sorted((run_folder / _FOLDER).glob("*-[0-9][0-9].png")):
        rows[file.stem.rpartition("-")[0]].append(base64.b64encode(file.read_bytes()).decode())
    return dict(rows)
