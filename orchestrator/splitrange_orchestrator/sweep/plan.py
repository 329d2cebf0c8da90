"""From a grid to its cells: one run for each variant and seed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

from splitrange.data.sources.load import load_source
from splitrange.errors import InputError
from splitrange.settings.loading import validate
from splitrange.settings.schema import Settings
from splitrange_orchestrator.experiment.fingerprints import Fingerprints
from splitrange_orchestrator.experiment.prepare import Experiment, prepare_request, read_and_check
from splitrange_orchestrator.experiment.request import Request
from splitrange_orchestrator.sweep.grid import Grid, Variant

_NAMED_VARIANTS = 3


@dataclass(frozen=True)
class Cell:
    """`fingerprint` finds its run. It is `current`, unless an earlier version began that run."""

    variant: Variant
    settings: Settings
    fingerprint: str
    current: str

    @property
    def name(self) -> str:
        return f"{self.variant.name}, seed {self.settings.seed}"

    @property
    def request(self) -> Request:
        return Request(self.variant.name, self.variant.values | {"seed": self.settings.seed})


class Problems:
    """Says each once, with the variants that have it."""

    def __init__(self) -> None:
        self._variants: dict[str, dict[str, None]] = defaultdict(dict)
        self._tried: set[str] = set()

    @contextmanager
    def of(self, variant: Variant) -> Iterator[None]:
        self._tried.add(variant.name)
        try:
            yield
        except InputError as error:
            for problem in error.problems:
                self._variants[problem][variant.name] = None

    def raise_any(self) -> None:
        if self._variants:
            raise InputError(*(self._where(list(names)) + problem for problem, names in self._variants.items()))

    def _where(self, names: list[str]) -> str:
        more = f" and {len(names) - _NAMED_VARIANTS} more" if names[_NAMED_VARIANTS:] else ""
        return "" if len(names) == len(self._tried) > 1 else f"in {'; '.join(names[:_NAMED_VARIANTS])}{more}: "


def plan_cells(grid: Grid) -> list[Cell]:
    """Seed by seed, so that a sweep that is stopped early has a figure in every row."""
    problems, fingerprints, rows = Problems(), Fingerprints(), []
    for variant in grid.variants():
        with problems.of(variant):
            rows.append([Cell(variant, it, *[fingerprints.of(it)] * 2) for it in _over_seeds(grid, variant)])
    problems.raise_any()
    return [cell for column in zip(*rows, strict=True) for cell in column]


def _over_seeds(grid: Grid, variant: Variant) -> Iterator[Settings]:
    def with_seed(seed: object) -> Settings:
        settings, invalid = validate(variant.values | {"seed": seed})
        if invalid:
            raise InputError(*(problem.message for problem in invalid))
        return settings

    if "seed" in grid.vary:
        return map(with_seed, grid.vary["seed"].values())
    first = with_seed(variant.values.get("seed", 0)).seed
    return map(with_seed, range(first, first + grid.seeds))


def check_cells(cells: Iterable[Cell]) -> dict[str, Experiment]:
    """One seed of each variant, against its data and model. Raises every problem at once."""
    problems, load, experiments = Problems(), lru_cache(4)(load_source), {}
    for name, cell in {cell.variant.name: cell for cell in reversed(list(cells))}.items():
        with problems.of(cell.variant):
            experiments[name] = prepare_request(cell.request, load=load)
    problems.raise_any()
    return experiments


def check_for_elsewhere(grid: Grid) -> list[Settings]:
    problems, load, checked = Problems(), lru_cache(4)(load_source), []
    for variant in grid.variants():
        with problems.of(variant):
            checked.append(
                read_and_check(Request(variant.name, variant.values), [], runs_here=False, load=load).settings
            )
    problems.raise_any()
    return checked


def cells_of_shard(cells: Sequence[Cell], shard: tuple[int, int]) -> list[Cell]:
    """Cells that would give the same result are one run."""
    first = {cell.fingerprint: cell for cell in reversed(cells)}
    index, count = shard
    return [cell for cell in cells if first[cell.fingerprint] is cell][index::count]


def read_shard(text: str) -> tuple[int, int]:
    """N/N is 0/N, so that arrays that count from 0 and from 1 both cover every cell."""
    index, count = (
        map(int, found.groups()) if (found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)) else (0, 0)
    )
    if not count or index > count:
        raise InputError(f"--shard {text}: write it as I/N, such as 2/8, with I from 0 to N − 1 or from 1 to N")
    return index % count, count
