"""From a TOML file and `--set` assignments to settings, with every mistake collected on the way."""

import difflib
import io
import tomllib
from collections.abc import Iterator, Sequence
from inspect import get_annotations
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from splitrange.errors import InputError, MissingPluginError
from splitrange.settings.plugin_keys import plugins_in
from splitrange.settings.schema import Settings
from splitrange.settings.section import Section
from splitrange.text_files import read_text

MAX_FILE_BYTES = 2**20

Values = dict[str, Any]


class Problem(NamedTuple):
    key: str
    message: str


def every_key(section: type[Section] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each dotted key. A section's own keys come before the options that it inherits."""
    for name in dict.fromkeys(name for base in section.__mro__ for name in get_annotations(base)):
        if (field := section.model_fields.get(name)) is None:
            continue
        if isinstance(field.default, Section):
            yield from every_key(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def flatten(table: Values, prefix: str = "") -> Values:
    flat: Values = {}
    for name, value in table.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def read_file(path: Path) -> Values:
    return flatten(read_tables(path))


def read_tables(path: Path) -> Values:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over 1 MiB, so it is no settings file; data is named by data.source")
        if flatten(tables := tomllib.loads(io.StringIO(read_text(path), newline=None).read())):
            return tables
        # What a failed `>` leaves behind. Running the defaults would report on a model that nobody asked about.
        raise InputError(f"{path} sets nothing; `splitrange presets demo` prints a file to start from")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def read_assignments(assignments: Sequence[str]) -> tuple[Values, list[Problem]]:
    values: Values = {}
    problems = []
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            problems.append(Problem(key, f"--set {assignment}: write it as KEY=VALUE, such as --set rounds=5"))
            continue
        values |= flatten({key: read_value(text)})
    return values, problems


def read_value(text: str) -> Any:
    """TOML if it reads as TOML, and text otherwise, so that names and paths need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def validate(values: Values, *, plugins_may_be_missing: bool = False) -> tuple[Settings, list[Problem]]:
    """A key with a problem falls back to its default, so that the caller can go on to check the others."""
    known = [key for key, _ in every_key()]
    accepted = {key: value for key, value in values.items() if key in known}
    problems: list[Problem] = []
    unread_sections = set()
    for plugin in plugins_in(values):
        try:
            if shared := set(plugin.own_keys()).intersection(known):
                raise InputError(f"two plug-ins have the option {min(shared)}; rename one")
            known += plugin.own_keys()
            accepted |= plugin.settle(values)
        except ValidationError as invalid:
            keys = [(".".join([plugin.section, *map(str, error["loc"][:1])]), error) for error in invalid.errors()]
            problems += [_invalid(key, values.get(key), error["msg"]) for key, error in keys]
        except InputError as error:
            unread_sections.add(plugin.section)
            if not (plugins_may_be_missing and isinstance(error, MissingPluginError)):
                problems.append(Problem(plugin.kind.key, str(error)))
                accepted.pop(plugin.kind.key, None)
    for key in (key for key in values if key not in known):
        if key.rpartition(".")[0] in unread_sections:
            accepted[key] = values[key]
        else:
            problems.append(Problem(key, _unknown_key(key, known)))
    try:
        return _build(accepted), problems
    except ValidationError as invalid:
        for detail in invalid.errors():
            path = [str(part) for part in detail["loc"]]
            key = path[0] if path[0] in known else ".".join(path[:2])
            if key in accepted:
                problems.append(_invalid(key, accepted.pop(key), detail["msg"]))
    return _build(accepted), problems


def _invalid(key: str, value: Any, message: str) -> Problem:
    reason = message.removeprefix("Value error, ").replace("Input should be", "it must be")
    reason = reason.replace("a valid tuple", "a list, such as [0.6, 0.8]").replace("Field required", "it must be set")
    return Problem(key, f"{key}: {reason}" if value is None else f"{key} = {value!r}: {reason}")


def with_values(settings: Settings, values: Values) -> Settings:
    return _build(flatten(settings.model_dump()) | values)


def _build(values: Values) -> Settings:
    nested: Values = {}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return Settings.model_validate(nested)


def _unknown_key(key: str, known: list[str]) -> str:
    inside = [other for other in known if other.startswith(f"{key}.")]
    elsewhere = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    if guesses := inside[:1] or elsewhere or difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.7):
        return f"{key} is not a setting; did you mean {' or '.join(guesses)}?"
    return f"{key} is not a setting; `splitrange presets demo` lists them all"
