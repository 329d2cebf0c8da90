"""Listing a folder of images, whose subfolders name the classes, and perhaps sites, splits and groups."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from splitrange.data.images.decoding import SUFFIXES
from splitrange.data.images.listing import MAX_IMAGES, Entry, Listing, folded, split_named, tidy
from splitrange.data.images.masks import Folder, find_masks, looks_like_mask, stem_of

_NOT_DATA = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "$recycle.bin", "lost+found"}
_DEEPEST = 8


def list_folder(root: Path, layout: Sequence[str], within: Sequence[Folder] = ((),)) -> Listing:
    """Without a `layout`, works it out. Raises `ValueError` if that would be a guess."""
    images: dict[Folder, list[str]] = defaultdict(list)
    others: list[str] = []
    for folder, name in files_under(root, within):
        is_image = folder and os.path.splitext(name)[1].lower() in SUFFIXES  # noqa: PTH122 (several times quicker)
        (images[folder] if is_image else others).append("/".join([*folder, name]))
    if not images:
        found = f", only files such as {tidy(others[0])}" if others else ""
        raise ValueError(f"it has no images in subfolders{found}; put JPEG, PNG, TIFF, BMP or WebP files in CLASS/")
    masks = find_masks(images)
    images = {folder: kept for folder, files in images.items() if (kept := [it for it in files if it not in masks])}
    named = _without_splits(images)
    levels = layout or _usual_levels({names: images[folder][0] for folder, (_, names) in named.items()})
    entries = []
    for folder, (split, names) in named.items():
        if len(names) < len(levels):
            raise ValueError(f"{images[folder][0]} lies above the folders of data.layout = {'/'.join(levels)}")
        role = dict(zip(levels, names, strict=False))
        entries += [
            Entry(it, role["class"], role.get("site", ""), split, role.get("group", "")) for it in images[folder]
        ]
    notes = [f"Files left out, as no images of a class: {len(others):,}, such as {tidy(others[0])}."] if others else []
    notes += _twin_folders(root, images) if not layout and "site" in levels else []
    notes += [f"Masks left out: {len(masks):,}, such as {tidy(min(masks))}."] if masks else []
    return Listing(root, root, entries, notes)


def files_under(root: Path, within: Sequence[Folder] = ((),)) -> Iterator[tuple[Folder, str]]:
    for count, found in enumerate(found for start in within for found in _files(root, start)):
        if count == MAX_IMAGES:
            raise ValueError(f"{root} holds over {MAX_IMAGES:,} files; give a part of it")
        yield found


def _files(root: Path, folder: Folder) -> Iterator[tuple[Folder, str]]:
    if len(folder) > _DEEPEST:
        raise ValueError(f"{'/'.join(folder)} lies over {_DEEPEST} folders deep; does a link lead in a circle?")
    with os.scandir(root.joinpath(*folder)) as found:
        items = sorted((it.name, it.is_dir()) for it in found)
    for name, is_folder in items:
        if not name.startswith(".") and name.lower() not in _NOT_DATA:
            yield from _files(root, (*folder, name)) if is_folder else [(folder, name)]


def _without_splits(images: dict[Folder, list[str]]) -> dict[Folder, tuple[str, Folder]]:
    """Each folder's split and its other names. The innermost name is never a split: `train` can be a class."""
    named = {}
    for folder in images:
        names = [tidy(name) for name in folder]
        splits = {place: split for place, name in enumerate(names[:-1]) if (split := split_named(name))}
        # An archive often unpacks into a second folder of its own name.
        first = next(iter(splits.values()), "")
        named[folder] = first, tuple(name for place, name in enumerate(names) if splits.get(place) != first)
    if stray := [folder for folder, (split, _) in named.items() if not split and split_named(folder[-1])]:
        is_only_splits = all(split_named(folder[-1]) for folder in named)
        if is_only_splits and len({folder[:-1] for folder in named}) > 1:  # CLASS/train and CLASS/test
            return {folder: (split_named(folder[-1]) or "", names[:-1]) for folder, (_, names) in named.items()}
        if is_only_splits or any(split for split, _ in named.values()):
            raise ValueError(f"{images[stray[0]][0]} is in no class's folder; move it into one, or take it out")
    return named


def _twin_folders(root: Path, images: dict[Folder, list[str]]) -> list[str]:
    """Folders with the same file names, which no other has, may hold two views of each sample. Gives a note."""
    by_names = defaultdict[frozenset[str], list[Folder]](list)
    for folder, files in images.items():
        by_names[frozenset(map(stem_of, files))].append(folder)
    twins = {names: folders[:2] for names, folders in by_names.items() if folders[1:]}
    if len(twins) < 2 or sum(map(len, twins)) > len(frozenset().union(*twins)):
        return []
    pair = next(iter(twins.values()))
    said = f"{' and '.join('/'.join(it) for it in pair)} hold the same file names"
    if len({looks_like_mask(root / images[it][0]) for it in pair}) > 1:
        raise ValueError(f"{said}, as images and their masks do; move the masks out, or set data.layout")
    return [f"{said}. If they are two views of the same samples, move one out, or it will be in both sets."]


def _usual_levels(examples: dict[Folder, str]) -> list[str]:
    folders = [tuple(map(folded, names)) for names in examples]
    if len(depths := {len(names): file for names, file in examples.items()}) > 1:
        raise ValueError(
            f"{depths[min(depths)]} and {depths[max(depths)]} lie at different depths; "
            "move one, or say what the first folders name, as in data.layout = class"
        )
    # A level with one name, such as the folder that an archive unpacks into, says nothing.
    telling = [level for level in range(len(folders[0])) if len({names[level] for names in folders}) > 1]
    roles = {telling[-1] if telling else len(folders[0]) - 1: "class"}
    if len(telling) > 1:
        holders = Counter(inner for _, inner in {(names[telling[0]], names[telling[-1]]) for names in folders})
        if len(telling) > 2 or 2 * sum(count > 1 for count in holders.values()) < len(holders):
            raise ValueError(
                f"it is unclear which folder of {depths[max(depths)]} names the class; "
                "say what each names, as in data.layout = site/class, or class/group for a folder a patient"
            )
        roles[telling[0]] = "site"
    return [roles.get(level, "any") for level in range(len(folders[0]))]
