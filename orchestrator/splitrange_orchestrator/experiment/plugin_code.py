"""The files that a plug-in's code is in, found without running it."""

import ast
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from splitrange.settings.plugins import file_of, hub_folder

_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")]


def files_of(name: str) -> list[Path]:
    """Its own, and those beside it that it imports, at any depth. For an installed package, all of that package."""
    if folder := hub_folder(name):
        return sorted(it for it in folder.glob("*") if it.is_file())
    if file := file_of(name):
        return _with_imports([file] if file.is_file() else [], file.parent)
    parts = name.rpartition(":")[0].split(".")
    if not parts[0].isidentifier() or (package := find_spec(parts[0])) is None:
        return []
    top = Path(next(iter(package.submodule_search_locations or [package.origin or ""])))
    if top.parent in _LIBRARIES:
        return sorted(top.rglob("*.py")) if top.is_dir() else [top]
    return _with_imports(list(_along(top.parent, parts)), top.parent)


def _with_imports(files: list[Path], root: Path) -> list[Path]:
    for file in files:  # the list grows
        files += [it for it in dict.fromkeys(_imported_by(file, root)) if it not in files]
    return files


def _imported_by(file: Path, root: Path) -> Iterator[Path]:
    with suppress(SyntaxError, ValueError):  # loading the plug-in reports those
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield from _along(root, alias.name.split("."))
            elif isinstance(node, ast.ImportFrom):
                start = file.joinpath(*[".."] * node.level).resolve() if node.level else root
                for alias in node.names:
                    yield from _along(start, [*filter(None, (node.module or "").split(".")), alias.name])


def _along(folder: Path, parts: list[str]) -> Iterator[Path]:
    """The files that importing the dotted name would run."""
    for part in parts:
        folder /= part
        yield from (file for file in (folder / "__init__.py", folder.with_name(f"{part}.py")) if file.is_file())
