"""Listing the images that a CSV file names."""

import csv
import os
import re
from collections.abc import Callable
from functools import cache
from itertools import islice
from pathlib import Path, PurePath

from splitrange.data.classes import are_numbers
from splitrange.data.listing import MAX_IMAGES, SPLITS, TRAIN, Entry, Listing, tidy

SUFFIXES = (".csv", ".tsv")
_COLUMNS = ("path", "label", "client", "split", "group")
_DELIMITERS = ",;\t|"
_MAX_BYTES, _MOST_TITLE_LINES = 2**29, 20
# What spreadsheets and data frames leave in an empty cell.
_MISSING = {"", "n/a", "#n/a", "nan"}
_BLANKS = _MISSING | {"na", "null", "none", "-"}  # which could be a class


def list_table(path: Path) -> Listing:
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError("it is over 512 MiB; it should hold the images' paths, not their pixels")
    try:
        return _read(path)
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text; save it as CSV UTF-8") from error
    except csv.Error as error:
        raise ValueError(f"it is not valid CSV: {error}") from error


def _read(path: Path) -> Listing:
    entries: dict[str, Entry] = {}
    locate = _locator(path.parent)
    with path.open(encoding="utf-8-sig", newline="") as file:
        above, delimiter, header = _header(list(islice(file, _MOST_TITLE_LINES)))
        file.seek(0)
        rows = csv.reader(islice(file, above, None), delimiter=delimiter, skipinitialspace=True)
        for row in rows:
            cells = [tidy(cell.strip("\0")) for cell in row]
            if not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            try:
                if any(cells[len(header) :]):
                    raise ValueError(
                        f"it has more cells than the header; put quotes round one that holds {delimiter!r}"
                    )
                entry = _entry(dict.fromkeys(header, "") | dict(zip(header, cells, strict=False)), locate)
                if entries.setdefault(entry.file, entry) != entry:
                    raise ValueError(f"{entry.file} is listed above with other values; keep one of the lines")
                if len(entries) > MAX_IMAGES:
                    raise ValueError(f"that is over {MAX_IMAGES:,} images; list fewer")
            except ValueError as error:
                raise ValueError(f"line {above + rows.line_num}: {error}") from error
    if not entries:
        raise ValueError("it lists no image")
    _require_whole_columns(list(entries.values()))
    unread = [name for name in header if name and name not in _COLUMNS]
    notes = [f"Columns not read: {', '.join(unread)}. A patient's id belongs under `group`."] if unread else []
    return Listing(path, path.parent, list(entries.values()), notes)


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """How many lines it takes with any title above it, its delimiter, and its names."""
    for count, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if {"path", "label"} <= set(names):
                if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise ValueError(f"it has two columns named {twice[0]}; keep one")
                return count, delimiter, names
    raise ValueError(f"it has no header with the columns path and label; it begins {''.join(lines[:1])[:80]!r}")


def _entry(cells: dict[str, str], locate: Callable[[str], str]) -> Entry:
    if empty := [name for name in ("path", "label") if cells[name].lower() in _MISSING]:
        raise ValueError(f"its {empty[0]} is empty; fill it in, or take the line out")
    split, group = cells.get("split", "").lower(), cells.get("group", "")
    if split not in SPLITS and split not in _BLANKS:
        raise ValueError(f"its split is {cells['split']!r}; write train, test or val")
    label, site, group = map(
        _whole, (cells["label"], cells.get("client", ""), "" if group.lower() in _BLANKS else group)
    )
    return Entry(locate(cells["path"]), label, site, SPLITS.get(split, ""), group)


def _whole(cell: str) -> str:
    """A data frame writes 1 as 1.0, and numpy as 1.000e+00."""
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell)


def _require_whole_columns(entries: list[Entry]) -> None:
    numbers = [are_numbers([entry.label]) for entry in entries]
    if 0.9 * len(numbers) < sum(numbers) < len(numbers):
        stray = entries[numbers.index(False)]
        raise ValueError(f"{stray.file} has the label {stray.label!r}, and the others are whole numbers; correct it")
    homeless = [entry.file for entry in entries if not entry.site and entry.split in ("", TRAIN)]
    if homeless and any(entry.site for entry in entries):
        raise ValueError(f"{homeless[0]} has no client, and others have; fill it in")


def _locator(root: Path) -> Callable[[str], str]:
    """Finds a path as typed on Windows or macOS, where slashes, letter case and accents' encoding do not count."""

    @cache
    def names_in(folder: Path) -> dict[str, str]:
        return {tidy(it.name).casefold(): it.name for it in folder.iterdir()} if folder.is_dir() else {}

    def locate(text: str) -> str:
        found = PurePath(os.path.normpath(os.path.expanduser(text.replace("\\", "/"))))  # noqa: PTH111
        if not (root / found).is_file():
            parts, found = found.parts, PurePath()
            for part in parts:
                found /= part if (root / found / part).exists() else names_in(root / found).get(part.casefold(), part)
            if not (root / found).is_file():
                raise ValueError(f"there is no file {root / found}; a relative path starts from the CSV's folder")
        return str(found)

    return locate
