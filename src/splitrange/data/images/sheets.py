"""The header and rows of a list of images, from a text file or a workbook."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineWorkbook

from splitrange.data.images.columns import columns_for
from splitrange.data.images.listing import MAX_IMAGES, tidy
from splitrange.text_files import read_text

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", *_WORKBOOKS)
_DELIMITERS = ",;\t|"
_MAX_BYTES, _MOST_TITLE_LINES = 2**29, 20
_NO_HEADER = "it has no header with the columns path and label"


class Sheet(NamedTuple):
    """`rows` are by their line, and each is as long as the header."""

    header: list[str]
    rows: dict[int, list[str]]


def read_sheet(path: Path) -> Sheet:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError("it is over 512 MiB; it should hold the images' paths, not their pixels")
    try:
        return _from_workbook(path) if path.suffix.lower() in _WORKBOOKS else _from_text(read_text(path))
    except csv.Error as error:
        raise ValueError(f"it is not valid CSV: {error}") from error
    except CalamineError as error:
        raise ValueError(f"it cannot be read as a workbook ({error}); save it as .xlsx or CSV") from error


def _from_text(text: str) -> Sheet:
    def rows(delimiter: str, start: int) -> Iterator[tuple[int, list[str]]]:
        lines = islice(io.StringIO(text, newline=""), start, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        return ((start + reader.line_num, row) for row in reader)

    # Each line by itself, as a title may have a quote that is never closed.
    top = list(islice(io.StringIO(text, newline=""), _MOST_TITLE_LINES))
    headers = {
        (delimiter, start): _fitness(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for start, line in enumerate(top)
        for delimiter in _DELIMITERS
    }
    if not any(headers.values()):
        raise ValueError(f"{_NO_HEADER}; it begins {''.join(top[:1])[:80]!r}")
    return _sheet(rows(*max(headers, key=headers.__getitem__)))


def _from_workbook(path: Path) -> Sheet:
    found = {}
    with CalamineWorkbook.from_path(path) as workbook:
        for name in workbook.sheet_names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            cells = sheet.to_python(skip_empty_area=False, nrows=MAX_IMAGES + 1)
            rows = [[_as_shown(cell) for cell in row] for row in cells]
            if any(fitness := [_fitness(row) for row in rows[:_MOST_TITLE_LINES]]):
                start = fitness.index(max(fitness))
                found[name] = _sheet(enumerate(rows[start:], start + 1))
    if len(found) > 1:
        raise ValueError(f"its sheets {' and '.join(found)} each list images; join them in one, with a column split")
    if not found:
        raise ValueError(f"{_NO_HEADER} in any sheet")
    return found.popitem()[1]


def _as_shown(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _fitness(cells: list[str]) -> int:
    """As a header. A title such as `Images` can name a path too, but no label."""
    if not columns_for("path", cells) or sum(bool(cell.strip()) for cell in cells) < 2:
        return 0
    return 1 + bool(columns_for("label", cells))


def _sheet(lines: Iterable[tuple[int, list[str]]]) -> Sheet:
    tidied = ((line, [tidy(cell.strip("\0")) for cell in row]) for line, row in lines)
    header, rows = next(tidied)[1], dict[int, list[str]]()
    again = [name.lower() for name in header]
    for line, cells in tidied:
        if any(cells[len(header) :]):
            raise ValueError(f"line {line}: it has more cells than the header; put quotes round one with a separator")
        if any(cells) and [cell.lower() for cell in cells] != again:
            rows[line] = (cells + [""] * len(header))[: len(header)]
        if len(rows) > MAX_IMAGES:
            raise ValueError(f"it lists over {MAX_IMAGES:,} images; list fewer")
    if not rows:
        raise ValueError("it lists no image")
    return Sheet(header, rows)
