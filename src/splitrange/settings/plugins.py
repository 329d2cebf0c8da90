"""From a name in the settings to its class: a built-in one, or a user's `module:Class` or `file.py:Class`."""

import hashlib
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from splitrange.catalogue import KINDS, Kind, Needs
from splitrange.errors import InputError, MissingPluginError, RunError
from splitrange.settings.section import HUB, Section, is_plugin

MODULE_PREFIX = "splitrange_plugin_"
# An attribute of each half of a user's model, by which a fault within one is traced to it.
MODEL_NAME = "splitrange_model_name"

_plugin_modules: set[str] = set()


def build(kind: Kind, name: str, section: Section, *arguments: Any, **keywords: Any) -> Any:
    """A class with `Options` of its own gets those. Any other gets its whole section of the settings."""
    options = options_of(kind, name)
    given = options(**section.model_dump(include=set(options.model_fields))) if options else section
    return find(kind, name)(given, *arguments, **keywords)


def options_of(kind: Kind, name: str) -> type[Section] | None:
    """A built-in class's are not handed down, so that one derived from it can read any key of its section."""
    found, listed = find(kind, name), {entry.path for entry in kind.built_in.values()}
    owner = next((base for base in found.__mro__ if "Options" in vars(base)), None)
    is_inherited_from_built_in = owner and owner is not found and f"{owner.__module__}:{owner.__name__}" in listed
    return None if is_inherited_from_built_in else getattr(found, "Options", None)


def needs_of(kind: Kind, name: str) -> Needs:
    """For a built-in class, without importing it."""
    if not is_plugin(name):
        return kind.built_in[name].needs if name in kind.built_in else Needs()
    with suppress(MissingPluginError):  # in a run for another machine, which will check it
        return getattr(find(kind, name), "needs", Needs())
    return Needs()


def file_of(name: str) -> Path | None:
    place = name.rpartition(":")[0]
    return Path(place).expanduser() if place.lower().endswith(".py") else None


def hub_folder(name: str) -> Path | None:
    """Of a Hugging Face model that is on this machine, and not named by its place on the hub."""
    place = name.removeprefix(HUB)
    return Path(place) if name.startswith(HUB) and os.path.isabs(place) else None  # noqa: PTH117


def kind_of(name: str) -> Kind:
    found = _load(name, name) if is_plugin(name) else object
    for kind in KINDS:
        if name in kind.built_in or issubclass(found, tuple(map(resolve_name, kind.bases))):
            return kind
    bases = ", ".join(base.rpartition(":")[2] for kind in KINDS for base in kind.bases)
    raise InputError(f"{name} is no attack or defence; give a built-in name, or file.py:Class derived from: {bases}")


def find(kind: Kind, name: str) -> type:
    if not is_plugin(name):
        return resolve_name(kind.built_in[name].path)  # type: ignore[no-any-return]
    said = f"{kind.key} = {name}"
    found = _load(name, said)
    if not issubclass(found, tuple(map(resolve_name, kind.bases))):
        raise InputError(f"{said}: the class is not derived from {' or '.join(kind.bases).replace(':', '.')}")
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise InputError(f"{said}: the class does not define {', '.join(missing)}")
    if not issubclass(getattr(found, "Options", Section), Section):
        raise InputError(f"{said}: its Options are not derived from splitrange.settings.section.Section")
    return found


def _load(name: str, said: str) -> type:
    if not isinstance(found := load_callable(name, said, "class"), type):
        raise InputError(f"{said}: that is a function; name a class")
    return found


def load_callable(name: str, said: str, noun: str = "function") -> Callable[..., object]:
    place, _, own_name = name.rpartition(":")
    file = file_of(name)
    if file and not file.is_file():
        raise MissingPluginError(f"{said}: there is no file {file}")
    try:
        module = _run_file(file.absolute(), file.read_bytes()) if file else importlib.import_module(place)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise MissingPluginError(
                f"{said}: there is no module {place}; install it, or name its file, as in my_code.py:{own_name}"
            ) from error
        raise InputError(f"{said}: importing it raised {type(error).__name__}: {error}") from error
    _plugin_modules.add(module.__name__)
    if not callable(found := getattr(module, own_name, None)):
        raise InputError(f"{said}: {place} has no {noun} {own_name}")
    return found  # type: ignore[no-any-return]


def place_in_plugin(error: BaseException) -> str:
    """The user's model, and the innermost line of a plug-in, that the error passed through. For a message."""
    places, models = [], []
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") in _plugin_modules:
            places.append(f"{Path(frame.f_code.co_filename).name}, line {line}")
        name, inputs = getattr(frame.f_locals.get("self"), "__dict__", {}).get(MODEL_NAME), frame.f_locals.get("args")
        if name and inputs and hasattr(inputs[0], "shape"):
            models.append(f"in model.name = {name}, on a batch of {'×'.join(map(str, inputs[0].shape))}")
    return f" ({'; '.join(found)})" if (found := models[:1] + places[-1:]) else ""


@contextmanager
def blaming_plugins() -> Iterator[None]:
    """A fault in a plug-in's code gets a message. One in ours keeps its traceback."""
    try:
        yield
    except InputError, RunError:
        raise
    except Exception as error:
        if place := place_in_plugin(error):
            raise RunError(f"{type(error).__name__}: {error}{place}") from error
        raise


@cache
def _run_file(file: Path, source: bytes) -> ModuleType:
    """Anew when it has changed, since a service can outlive a run. The files beside it can be imported."""
    # Under a name of its own, so that a `random.py` replaces nothing.
    module = ModuleType(f"{MODULE_PREFIX}{hashlib.sha256(bytes(file) + source).hexdigest()[:12]}")
    module.__file__, sys.modules[module.__name__] = str(file), module
    sys.path.append(str(file.parent))
    exec(compile(source, file, "exec"), vars(module))
    return module
