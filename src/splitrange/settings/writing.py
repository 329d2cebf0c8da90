"""Settings as a TOML file that explains itself."""

import textwrap

import tomli_w

from splitrange.settings.loading import every_key, flatten
from splitrange.settings.schema import Settings


def to_toml(settings: Settings) -> str:
    values = flatten(settings.model_dump())
    lines: list[str] = []
    open_section = ""
    for key, field in every_key():
        section, _, name = key.rpartition(".")
        if section != open_section:
            lines += ["", f"[{section}]"]
            open_section = section
            if added := getattr(settings, section).model_extra:
                lines += ["# The options of plug-ins.", *(f"{it} = {toml_value(added[it])}" for it in added)]
        lines += textwrap.wrap(field.description or "", 118, initial_indent="# ", subsequent_indent="# ")
        lines.append(f"{name} = {toml_value(values[key])}")
    return "\n".join(lines) + "\n"


def toml_value(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(toml_value, value))}]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").rstrip("\n")


def as_typed(value: object) -> str:
    """As it would follow `--set KEY=`."""
    if isinstance(value, tuple | list):
        return f"[{','.join(map(as_typed, value))}]"
    return value if isinstance(value, str) else toml_value(value)
