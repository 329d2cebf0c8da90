"""The keys that plug-ins add to the settings."""

from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from splitrange.catalogue import KINDS, Kind
from splitrange.errors import InputError
from splitrange.settings.plugins import file_of, options_of
from splitrange.settings.schema import Settings
from splitrange.settings.section import Section, is_plugin, names_in


class Plugin(NamedTuple):
    kind: Kind
    name: str

    @property
    def section(self) -> str:
        return self.kind.key.partition(".")[0]

    def own_keys(self) -> dict[str, str]:
        """Each added option's name, by its key. Options inherited from a built-in class have their keys already."""
        options, section = options_of(self.kind, self.name) or Section, Settings.model_fields[self.section].default
        built_in = [base for base in options.__mro__ if issubclass(base, Section) and isinstance(section, base)]
        own = [name for name in options.model_fields if not any(name in base.model_fields for base in built_in)]
        if taken := [f"{self.section}.{name}" for name in own if name in type(section).model_fields]:
            raise InputError(f"{self.kind.key} = {self.name} adds {', '.join(taken)}, which exists; rename the option")
        return {f"{self.section}.{name}": name for name in own}

    def settle(self, values: dict[str, Any]) -> dict[str, Any]:
        """Its keys as checked, with their defaults. Raises pydantic's `ValidationError`."""
        keys, options = self.own_keys(), options_of(self.kind, self.name) or Section
        checked = options(**{name: values[key] for key, name in keys.items() if key in values})
        dumped = checked.model_dump(mode="json", exclude_none=True)
        return {key: dumped[name] for key, name in keys.items() if name in dumped}


def plugins_in(values: dict[str, Any]) -> Iterator[Plugin]:
    for kind in KINDS:
        value = values.get(kind.key, "")
        names = names_in(value) if kind.takes_several else [str(value).strip()]
        yield from (Plugin(kind, name) for name in names if is_plugin(name))


def with_files_moved(values: dict[str, Any], new_place: Callable[[Path], PurePath]) -> dict[str, Any]:
    """The keys that name plug-ins, with the path of each `file.py:Class` changed. A model's too."""

    def moved(name: str) -> str:
        return f"{new_place(file)}:{name.rpartition(':')[2]}" if (file := file_of(name)) else name

    model = str(values.get("model.name", "")).strip()
    return ({"model.name": moved(model)} if is_plugin(model) else {}) | {
        kind.key: [*map(moved, names_in(values[kind.key]))] if kind.takes_several else moved(name)
        for kind, name in plugins_in(values)
    }
