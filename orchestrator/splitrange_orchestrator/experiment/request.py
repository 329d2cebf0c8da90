"""What the user asked for, before any of it is checked."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from splitrange.data.sources.auxiliary import SHAPES
from splitrange.data.sources.load import NAMED_SOURCES
from splitrange.errors import InputError
from splitrange.settings.loading import Problem, Values, read_assignments, read_file
from splitrange.settings.plugin_keys import with_files_moved
from splitrange.settings.schema import NO_WEIGHTS_FILE
from splitrange.settings.section import HUB
from splitrange_orchestrator.presets import PRESETS
from splitrange_orchestrator.studies import STUDIES

TEST_PROXY = "test"
# The keys that hold a path, and the words that each takes instead of one.
PATH_KEYS = {
    "data.source": NAMED_SOURCES,
    "data.imagenet": ("none",),
    "model.weights": ("none",),
    "attack.weights": NO_WEIGHTS_FILE,
    "attack.auxiliary": (*NAMED_SOURCES, SHAPES),
    "inversion.proxy": (*NAMED_SOURCES, SHAPES, TEST_PROXY),
}


class Request(NamedTuple):
    """`values` are by dotted key, with absolute paths. `problems` are of assignments that could not be read."""

    name: str
    values: Values
    problems: Sequence[Problem] = ()


def read_request(source: str, assignments: Sequence[str]) -> Request:
    if source in STUDIES:
        raise InputError(f"{source} is a study of several runs; start it with: splitrange sweep {source} --out DIR")
    path = find_settings(source)
    values = read_file(path)
    if any(key.startswith("sweep.") for key in values):
        raise InputError(f"{source} has a [sweep] table; start it with: splitrange sweep {source} --out DIR")
    overrides, problems = read_assignments(assignments)
    return Request(path.stem, anchored(values, path.parent) | anchored(overrides, Path()), problems)


def find_settings(source: str) -> Path:
    path = PRESETS.get(source, Path(source).expanduser())
    if not path.exists() or path.is_dir():
        raise InputError(f"{source} is neither a file nor a preset; the presets are: {', '.join(PRESETS)}")
    return path


def anchored(values: Values, folder: Path) -> Values:
    """Makes paths absolute, so that the run's settings.toml works from anywhere."""

    def absolute(path: str | Path) -> Path:
        return (folder / Path(path).expanduser()).absolute()

    result = values | with_files_moved(values, absolute)
    for key, words in PATH_KEYS.items():
        if isinstance(text := values.get(key), str) and (text := text.strip()) and not text.startswith(HUB):
            result[key] = text.lower() if text.lower() in words else str(absolute(text))
    for key in ("model.name", "model.weights", "attack.weights"):
        place = str(values.get(key, "")).strip()
        if place.startswith(HUB) and absolute(place := place.removeprefix(HUB)).is_dir():
            result[key] = f"{HUB}{absolute(place)}"
    return result
