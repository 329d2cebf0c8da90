"""The images that a run's report shows, as files in its folder."""

import base64
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from splitrange.data.dataset import Pixels
from splitrange_orchestrator.results.pictures import png

GENERATED = "generated"
_FOLDER = "pictures"
_MOST_SHOWN = 16
# How the first words of a picture's description in a report give its row.
_ROWS = {
    "Generated for": GENERATED,
    "Original": "original",
    "Adaptive": "adaptive",
    "Decoder and": "adaptive",
    "Naive": "naive",
    "Decoder alone": "naive",
    "With no": "undefended",
    "At the first": "undefended",
}


def write_row(run_folder: Path, row: str, images: Iterable[Pixels]) -> None:
    _write(run_folder, row, (png(image) for image, _ in zip(images, range(_MOST_SHOWN), strict=False)))


def read_rows(run_folder: Path) -> dict[str, list[str]]:
    """Each row's PNG files, in base64."""
    rows = defaultdict(list)
    for file in sorted((run_folder / _FOLDER).glob("*-[0-9][0-9].png")):
        rows[file.stem.rpartition("-")[0]].append(base64.b64encode(file.read_bytes()).decode())
    return dict(rows)


def rescue_from(report: Path) -> None:
    """Where a report holds the only copy of its images, they become files before it is written anew."""
    if (report.parent / _FOLDER).exists() or not report.exists():
        return
    rows = defaultdict(list)
    picture = f'<img alt="({"|".join(_ROWS)})[^"]*" src="data:image/png;base64,([^"]+)"'
    for words, data in re.findall(picture, report.read_text("utf-8", "replace")):
        rows[_ROWS[words]].append(base64.b64decode(data))
    for row, files in rows.items():
        _write(report.parent, row, files)


def _write(run_folder: Path, row: str, files: Iterable[bytes]) -> None:
    (run_folder / _FOLDER).mkdir(exist_ok=True)
    for number, content in enumerate(files, 1):
        (run_folder / _FOLDER / f"{row}-{number:02}.png").write_bytes(content)
