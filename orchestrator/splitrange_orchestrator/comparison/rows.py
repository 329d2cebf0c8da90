"""What is compared: rows of runs that differ only in their seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from splitrange_orchestrator.results.stored_run import StoredRun

FIRST, PREVIOUS = "first", "previous"


@dataclass(frozen=True)
class Row:
    """`runs` has every seed that was planned, with `None` for one that has not started."""

    name: str
    runs: dict[int, StoredRun | None]
    varied: dict[str, str] = field(default_factory=dict)
    published: str | None = None

    @property
    def completed(self) -> dict[int, StoredRun]:
        return {seed: run for seed, run in self.runs.items() if run and run.is_completed}


@dataclass(frozen=True)
class Comparison:
    name: str
    rows: list[Row]
    against: str = FIRST

    @property
    def completed(self) -> list[StoredRun]:
        return [run for row in self.rows for run in row.completed.values()]

    @property
    def is_balanced(self) -> bool:
        """Plain accuracy misleads where the classes are unequal, and a column must have one meaning."""
        return any(run.result.data and run.result.data.has_unequal_classes for run in self.completed)

    def pairs(self) -> list[tuple[Row, Row]]:
        """Each row with the one that its differences are taken from."""
        if self.against == PREVIOUS:
            return list(zip(self.rows[1:], self.rows, strict=False))
        reference = next((row for row in self.rows if row.name == self.against), self.rows[0])
        return [(row, reference) for row in self.rows if row is not reference]


def reference_problems(against: str, names: Sequence[str]) -> Iterator[str]:
    if against not in (FIRST, PREVIOUS, *names):
        yield f"against = {against} is no row; give {FIRST}, {PREVIOUS}, or one of: {'; '.join(names[:20])}"
