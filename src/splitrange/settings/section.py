"""The base of every group of settings, and the value types that they share."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
)

A_CLASS = "file.py:Class"
HUB = "hf:"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("this key is not a switch; give it a value other than true or false")
        return value


class OpenSection(Section):
    """Also carries the options of the plug-ins that it names. `loading.validate` admits no other key."""

    model_config = ConfigDict(extra="allow")


def is_plugin(name: str) -> bool:
    return ":" in name


def one_of(*groups: Iterable[str], or_plugin: str = "") -> AfterValidator:
    names = [name for group in groups for name in group]

    def check(value: str) -> str:
        if or_plugin and is_plugin(value):
            return value
        if value.lower() not in names:
            raise ValueError(f"choose one of: {', '.join(names)}" + (or_plugin and f"; or your own, as {or_plugin}"))
        return value.lower()

    return AfterValidator(check)


def names_in(value: object) -> list[str]:
    # A shell takes the quotes off `--set key=["a","b"]`, which then arrives as text.
    items = value if isinstance(value, list | tuple) else str(value).strip("[] ").split(",")
    return [str(item).strip() for item in items]


def as_list(value: object) -> object:
    return names_in(value) if isinstance(value, str) else value


def some_of(names: Iterable[str]) -> tuple[BeforeValidator, PlainSerializer]:
    """For a tuple of names, given as one name, a list or `none`. Plug-ins come first, then the order of `names`."""

    def read(value: object) -> tuple[str, ...]:
        given = {name.lower() for name in names_in(value) if not is_plugin(name)} - {"none"}
        if not given <= set(names):
            raise ValueError(f"choose none, or one or a list of: {', '.join(names)}; or your own, as {A_CLASS}")
        return (*dict.fromkeys(filter(is_plugin, names_in(value))), *(name for name in names if name in given))

    def write(chosen: tuple[str, ...]) -> tuple[str, ...] | str:
        return chosen if chosen[1:] or any(map(is_plugin, chosen)) else "".join(chosen) or "none"

    return BeforeValidator(read), PlainSerializer(write)


Share = Annotated[float, Field(ge=0, le=1)]


def null_as(word: str) -> tuple[BeforeValidator, PlainSerializer]:
    """TOML has no null."""
    return (
        BeforeValidator(lambda value: None if str(value).strip().lower() == word else value),
        PlainSerializer(lambda value: word if value is None else value),
    )


AUTO = null_as("auto")
_ALL = null_as("all")
# A count that the run works out for itself, and one that may be left without a limit.
AutoCount = Annotated[Annotated[int, Field(ge=1)] | None, *AUTO]
Limit = Annotated[Annotated[int, Field(ge=1)] | None, *_ALL]
AutoRate = Annotated[Annotated[float, Field(gt=0)] | None, *AUTO]
File = Annotated[Annotated[str, Field(min_length=1)] | None, *null_as("none")]
