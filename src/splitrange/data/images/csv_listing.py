"""Listing the images that a CSV file or a workbook names."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from splitrange.data.images.classes import are_numbers, is_missing, whole
from splitrange.data.images.columns import ROLES, columns_for
from splitrange.data.images.listing import TRAIN, VALIDATION, Entry, Listing, split_named
from splitrange.data.images.locating import Locator
from splitrange.data.images.sheets import Sheet, read_sheet

_ON, _OFF = {"1", "true", "yes", "x"}, {"0", "false", "no", ""}
_MOST_NAMED = 10


def list_table(path: Path, classes: Collection[str] = ()) -> Listing:
    """A label that is among the `classes` is never taken for a missing value."""
    sheet, locator = read_sheet(path), Locator(path)
    roles = _roles(sheet)
    one_hot = [] if "label" in roles else _class_columns(sheet, roles)
    # A list that names some files rightly is not searched for the others, which could only find the wrong ones.
    is_direct = any(_is_at(locator, cells[roles["path"]]) for cells in sheet.rows.values())
    entries: dict[str, Entry] = {}
    for line, cells in sheet.rows.items():
        with _on_line(line):
            row = dict.fromkeys(ROLES, "") | {role: cells[column] for role, column in roles.items()}
            if one_hot:
                row["label"] = _marked_class(sheet.header, cells, one_hot)
            entry = _entry(row, classes)
            file = locator.at(entry.file) if is_direct else locator.below(entry.file, entry.split)
            if file is None:
                raise ValueError(f"there is no file {path.parent / entry.file}; a path starts from the list's folder")
            if entries.setdefault(file, entry := entry._replace(file=file)) != entry:
                raise ValueError(f"{file} is listed above with other values; keep one of the lines")
            if "client" in roles and not entry.site and entry.split in ("", TRAIN):
                raise ValueError(f"{file} has no client ({row['client']!r}), and others have; fill it in")
    _require_one_kind_of_label(list(entries.values()))
    listed, notes = _with_patients(list(entries.values())), list(_notes(sheet.header, roles, one_hot, classes))
    if "group" not in roles and listed[0].group:
        notes.append(f"Took the patient from each path, such as {listed[0].group}.")
    labels = {it.label for it in listed}
    if joined := sorted(it for it in labels if "|" in it and labels.intersection(it.split("|"))):
        notes.append(f"A label such as {joined[0]} is a class of its own: an image can have only one.")
    return Listing(path, path.parent, listed, notes)


@contextmanager
def _on_line(line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from error


def _is_at(locator: Locator, text: str) -> bool:
    try:
        return locator.at(text) is not None
    except ValueError:  # there are two, which its own line will report
        return True


def _roles(sheet: Sheet) -> dict[str, int]:
    found = {role: columns_for(role, sheet.header) for role in ROLES}
    # `dataset` and the like can also name where an image came from.
    found["split"] = [
        it
        for it in found["split"]
        if sheet.header[it].lower() == "split" or all(_split_in(cell) for cell in set(_column(sheet, it)) - {""})
    ]
    found["client"] = [it for it in found["client"] if not all(map(_is_blank, _column(sheet, it)))]
    if len(labels := found["label"]) > 1:
        values = [_column(sheet, it) for it in labels]
        if any(len(set(it)) != len(set(zip(*values, strict=True))) for it in values):
            names = " and ".join(sheet.header[it] for it in labels)
            raise ValueError(f"its columns {names} could each be the label; rename the right one to label")
        # They say the same, and numbers also give the order of a model's outputs.
        labels.sort(key=lambda it: not are_numbers(map(whole, _column(sheet, it))))
    roles = {role: columns[0] for role, columns in found.items() if columns}
    others = [it for it, name in enumerate(sheet.header) if name and it not in roles.values()]
    return roles | {"label": others[0]} if "label" not in roles and len(others) == 1 else roles


def _column(sheet: Sheet, column: int) -> list[str]:
    return [cells[column] for cells in sheet.rows.values()]


def _class_columns(sheet: Sheet, roles: dict[str, int]) -> list[int]:
    others = (it for it, name in enumerate(sheet.header) if name and it not in roles.values())
    columns = [it for it in others if {whole(cell).lower() for cell in _column(sheet, it)} <= _ON | _OFF]
    if len(columns) < 2:
        raise ValueError(f"none of its columns ({', '.join(sheet.header[:_MOST_NAMED])}) is named label; rename one")
    return columns


def _marked_class(header: list[str], cells: list[str], columns: list[int]) -> str:
    marked = [header[it] for it in columns if whole(cells[it]).lower() in _ON]
    if len(marked) != 1:
        names = ", ".join(header[it] for it in columns[:_MOST_NAMED])
        raise ValueError(
            f"it marks {' and '.join(marked) or 'no class'}. No column is named label, so each of {names} was taken "
            "for a class, and an image must be of exactly one; if one of them is the label, rename it to label"
        )
    return marked[0]


def _entry(row: dict[str, str], classes: Collection[str]) -> Entry:
    if is_missing(row["path"]) or not row["label"]:
        raise ValueError(f"its {'label' if row['path'] else 'path'} is empty; fill it in, or take the line out")
    if is_missing(row["label"]) and row["label"] not in classes:
        raise ValueError(
            f"its label is empty or an error ({row['label']}); fill it in, or take the line out. "
            "If that is a class, list it in data.classes"
        )
    site, split, group = ("" if _is_blank(row[it]) else whole(row[it]) for it in ("client", "split", "group"))
    if split and not _split_in(split):
        raise ValueError(f"its split is {split!r}; write train, test or val")
    return Entry(row["path"], whole(row["label"]), site, _split_in(split) or "", group)


def _split_in(cell: str) -> str | None:
    """fastai's `is_valid` is true or false."""
    return {"true": VALIDATION, "false": TRAIN}.get(cell.lower()) or split_named(cell)


def _with_patients(entries: list[Entry]) -> list[Entry]:
    """From paths such as `patient00003/study1/view1.jpg`, if the list says nothing of groups or splits."""
    found = [re.search(r"(?i)\b(patient|subject|sub)[ _-]?[0-9]+", it.file) for it in entries]
    if not all(found) or any(it.group or it.split for it in entries):
        return entries
    return [it._replace(group=patient[0]) for it, patient in zip(entries, found, strict=True) if patient]


def _is_blank(cell: str) -> bool:
    """`none` can be a class, but no site or patient."""
    return is_missing(cell) or cell.lower() == "none"


def _require_one_kind_of_label(entries: list[Entry]) -> None:
    numbers = [are_numbers([entry.label]) for entry in entries]
    if 0.9 * len(numbers) < sum(numbers) < len(numbers):
        stray = entries[numbers.index(False)]
        raise ValueError(f"{stray.file} has the label {stray.label!r}, and the others are whole numbers; correct it")


def _notes(header: list[str], roles: dict[str, int], one_hot: list[int], classes: Collection[str]) -> Iterator[str]:
    if taken := [f"{header[it]} for {role}" for role, it in roles.items() if header[it].lower() != role]:
        yield f"Took the column {', '.join(taken)}."
    if (names := [header[it] for it in one_hot]) != sorted(names) and not classes:
        yield "The classes are sorted by name. If a model's outputs follow the columns, list them in data.classes."
    if unread := [name for it, name in enumerate(header) if name and it not in (*roles.values(), *one_hot)]:
        advice = "" if "group" in roles else " A patient's id belongs under `group`."
        yield f"Columns not read: {', '.join(unread[:_MOST_NAMED])}{', …' * (len(unread) > _MOST_NAMED)}.{advice}"
