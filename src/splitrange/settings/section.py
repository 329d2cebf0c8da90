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


def one_of(*groups: Iterable[str]) -> AfterValidator:
    names = [name for group in groups for name in group]

    def check(value: str) -> str:
        if value.lower() not in names:
            raise ValueError(f"choose one of: {', '.join(names)}")
        return value.lower()

    return AfterValidator(check)


def some_of(names: Iterable[str]) -> tuple[BeforeValidator, PlainSerializer]:
    """For a tuple of names, given as one name, a list or `none`. It keeps the order of `names`."""

    def read(value: object) -> tuple[str, ...]:
        # A shell takes the quotes off `--set key=["a","b"]`, which then arrives as text.
        items = value if isinstance(value, list | tuple) else str(value).strip("[] ").split(",")
        given = {str(item).strip().lower() for item in items} - {"none"}
        if not given <= set(names):
            raise ValueError(f"choose none, or one or a list of: {', '.join(names)}")
        return tuple(name for name in names if name in given)

    return BeforeValidator(read), PlainSerializer(lambda chosen: chosen if chosen[1:] else "".join(chosen) or "none")


Share = Annotated[float, Field(ge=0, le=1)]

# TOML has no null, so a count that the run works out for itself is spelled "auto".
AUTO = (
    BeforeValidator(lambda value: None if value == "auto" else value),
    PlainSerializer(lambda value: "auto" if value is None else value),
)
AutoCount = Annotated[Annotated[int, Field(ge=1)] | None, *AUTO]
