"""Reading a run's folder."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from splitrange.errors import InputError
from splitrange.settings.loading import Values, flatten, read_file, validate
from splitrange.settings.schema import Settings
from splitrange_orchestrator.results.records import FORMAT, Result, RoundRecord


def is_run(folder: Path) -> bool:
    return os.path.isfile(folder / "result.json")


def read_result(folder: Path) -> Result:
    file = folder / "result.json"
    try:
        content = json.loads(file.read_bytes())
        if (found := content["format"]) != FORMAT:
            raise InputError(f"{file} has format {found}, and this version reads {FORMAT}; upgrade splitrange")
        return Result.model_validate(content)
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{file} is damaged, or is no result of splitrange") from error


def read_settings(file: Path) -> Settings:
    """This imports the plug-ins that it names, where they are on this machine."""
    settings, problems = validate(read_file(file), plugins_may_be_missing=True)
    if problems:
        raise InputError(*(f"{file}: {problem.message}" for problem in problems))
    return settings


@dataclass(frozen=True)
class StoredRun:
    folder: Path
    result: Result

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(folder, read_result(folder))

    @property
    def is_completed(self) -> bool:
        return self.result.status == "completed"

    @cached_property
    def values(self) -> Values:
        """Its settings. A key that its version did not have is at its default."""
        return flatten(Settings().model_dump(mode="json")) | read_file(self.folder / "settings.toml")

    @cached_property
    def rounds(self) -> list[RoundRecord]:
        file = self.folder / "rounds.jsonl"
        try:
            # What follows the last line's end was cut short.
            return [RoundRecord.model_validate_json(line) for line in file.read_bytes().split(b"\n")[:-1]]
        except (OSError, ValidationError) as error:
            raise InputError(f"{file} is missing or damaged") from error
