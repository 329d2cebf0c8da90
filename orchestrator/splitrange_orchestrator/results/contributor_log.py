"""Who was in each round's sum. It is on disk before the sum is opened, and never goes back with the run.

Two sums of one round that differ by one client give that client's update away.
"""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from splitrange.errors import InputError
from splitrange_orchestrator.results.folder import durably, write_whole


class Entry(BaseModel):
    """`rejoined` began the round blank, and `absent` were gone by its end. With no sum there are no `contributors`."""

    round: int
    rejoined: dict[str, str]
    absent: dict[str, str]
    contributors: list[str]


class ContributorLog:
    def __init__(self, folder: Path, fingerprint: str) -> None:
        self._file = folder / f"sums-{fingerprint[:16]}.jsonl"
        self.entries: dict[int, Entry] = {}
        if self._file.exists():
            # A line that was cut short is of a sum that was never opened.
            *lines, unfinished = (content := self._file.read_bytes()).split(b"\n")
            try:
                self.entries = {entry.round: entry for entry in map(Entry.model_validate_json, lines)}
            except ValidationError as error:
                raise InputError(f"{self._file} is damaged; delete {folder} to start again from round 0") from error
            if unfinished:
                write_whole(self._file, content.removesuffix(unfinished))

    def add(self, entry: Entry) -> None:
        self._file.parent.mkdir(exist_ok=True)
        with durably(self._file, "ab") as file:
            file.write(f"{entry.model_dump_json()}\n".encode())
        self.entries[entry.round] = entry

    def needs(self, client: str, from_round: int) -> bool:
        return any(client in entry.contributors for number, entry in self.entries.items() if number >= from_round)
