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


Share = Annotated[float, Field(ge=0, le=1)]

# TOML has no null, so a count that the run works out for itself is spelled "auto".
AutoCount = Annotated[
    Annotated[int, Field(ge=1)] | None,
    BeforeValidator(lambda value: None if value == "auto" else value),
    PlainSerializer(lambda value: "auto" if value is None else value),
]
