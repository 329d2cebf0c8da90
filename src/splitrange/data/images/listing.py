"""Image files with their labels, before any is opened."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

MAX_IMAGES = 2_000_000
TRAIN, TEST, VALIDATION = "train", "test", "val"
_SPLITS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["test", "testing", "holdout"], TEST),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
}


class Entry(NamedTuple):
    """`file` starts from the listing's root. What is not known is empty."""

    file: str
    label: str
    site: str = ""
    split: str = ""
    group: str = ""


class Listing(NamedTuple):
    source: Path
    root: Path
    entries: list[Entry]
    notes: list[str]


def split_named(name: str) -> str | None:
    """Also of `Training Set` and `seg_test`."""
    words = [it for it in re.split(r"[ _-]+", name.lower()) if it not in ("set", "data", "dataset", "images", "seg")]
    return _SPLITS.get("".join(words))


def tidy(name: str) -> str:
    """As it reads: macOS stores é as two characters, and an old archive can leave bytes that are no text."""
    return unicodedata.normalize("NFC", name.encode(errors="surrogateescape").decode(errors="backslashreplace")).strip()


def folded(name: str) -> str:
    """01 is 1. A single letter keeps its case: A and a are two classes of an alphabet."""
    if name.isascii() and name.isdigit():
        return name.lstrip("0") or "0"
    return name.casefold() if len(name) > 1 else name
