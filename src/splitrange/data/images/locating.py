"""Finding the image that a list names: by a path as typed on any system, or by an id."""

import os
import re
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path, PurePath

from splitrange.data.images.decoding import SUFFIXES
from splitrange.data.images.folders import files_under
from splitrange.data.images.listing import folded, tidy


class Locator:
    """Slashes, letter case, the encoding of accents and an image's suffix need not match."""

    def __init__(self, listing: Path) -> None:
        self._root, self._list_name = listing.parent, _first_word(listing.stem)
        self._names_in = cache(self._read_names)

    def at(self, text: str) -> str | None:
        """From the list's folder. A file within that folder has one name, however it was written."""
        found = PurePath(os.path.normpath(os.path.expanduser(text.replace("\\", "/"))))  # noqa: PTH111
        if found.is_relative_to(self._root):
            found = found.relative_to(self._root)
        if not os.path.isfile(self._root / found):
            parts, found = found.parts, PurePath()
            for part in parts[:-1]:
                is_exact = os.path.exists(self._root / found / part)
                found /= part if is_exact else self._names_in(found).get(_key(part), [part])[0]
            names = self._names_in(found).get(_key(parts[-1]), []) if parts else []
            if not (files := [str(found / it) for it in names if os.path.isfile(self._root / found / it)]):
                return None
            return _only(text, files)
        return str(found)

    def below(self, text: str, split: str) -> str | None:
        """In any subfolder, as Kaggle's `train.csv` names what is in `train_images/`."""
        *folders, name = map(_key, text.replace("\\", "/").split("/"))
        files = [it for it in self._every.get(name, []) if not folders or _keys(it)[-len(folders) :] == folders]
        likelier = [it for it in files if (split or self._list_name) in map(_first_word, PurePath(it).parent.parts)]
        return _only(text, likelier or files) if files else None

    def _read_names(self, folder: PurePath) -> dict[str, list[str]]:
        names = defaultdict(list)
        for it in sorted((self._root / folder).iterdir()) if os.path.isdir(self._root / folder) else ():
            for key in _keys_of_name(it.name):
                names[key].append(it.name)
        return names

    @cached_property
    def _every(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for folder, name in files_under(self._root):
            for key in _keys_of_name(name):
                files[key].append("/".join([*folder, name]))
        return files


def _key(name: str) -> str:
    """A spreadsheet drops an id's leading zeros."""
    return folded(tidy(name)).casefold()


def _keys(file: str) -> list[str]:
    return [_key(it) for it in PurePath(file).parent.parts]


def _keys_of_name(name: str) -> list[str]:
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 (several times quicker)
    return [_key(name), _key(stem)] if suffix.lower() in SUFFIXES else [_key(name)]


def _first_word(name: str) -> str:
    return re.split(r"[\W_]", name.lower())[0]


def _only(text: str, files: list[str]) -> str:
    if files[1:]:
        raise ValueError(f"{text} could be {files[0]} or {files[1]}; write its whole path")
    return files[0]
