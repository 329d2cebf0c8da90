"""The settings that a sweep tries, from a study or a file and from the command line."""

import itertools
import math
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import tomli_w
from pydantic import Field, ValidationError

from splitrange.errors import InputError
from splitrange.settings.loading import Values, flatten, read_assignments, read_tables, read_value
from splitrange.settings.section import Section
from splitrange.settings.writing import as_typed
from splitrange_orchestrator.comparison.rows import FIRST, reference_problems
from splitrange_orchestrator.experiment.request import anchored, read_request
from splitrange_orchestrator.presets import PRESETS
from splitrange_orchestrator.studies import STUDIES, read_study

MAX_RUNS = 10_000
# Commas within brackets or quotes belong to one value.
_VALUE = re.compile(r"""(?:\[[^\]]*\]|"[^"]*"|'[^']*'|[^,])+""")


class SweepTable(Section):
    base: str | None = None
    seeds: int = Field(1, ge=1)
    against: str = FIRST
    vary: dict[str, Any] = Field({})
    variants: dict[str, dict[str, Any]] = Field({})
    published: dict[str, str] = Field({})


class Variant(NamedTuple):
    """A row of the table. `varied` has the values of the grid's keys as they were written."""

    name: str
    varied: dict[str, str]
    values: Values


@dataclass(frozen=True)
class Grid:
    """`vary` maps each key to its values, by their written form. Every path is absolute."""

    name: str
    values: Values
    named: dict[str, Values]
    vary: dict[str, dict[str, Any]]
    seeds: int
    against: str
    published: dict[str, str]
    notes: Sequence[str] = ()

    def variants(self) -> Iterator[Variant]:
        """The seed is no part of a row, even where it is varied."""
        vary = {key: choices for key, choices in self.vary.items() if key != "seed"}
        for (name, changes), *texts in itertools.product((self.named or {"": {}}).items(), *vary.values()):
            varied = dict(zip(vary, texts, strict=True))
            words = [name, *(f"{key}={text}" for key, text in varied.items())]
            values = self.values | changes | {key: vary[key][text] for key, text in varied.items()}
            yield Variant(", ".join(filter(None, words)) or self.name, varied, values)

    @property
    def runs(self) -> int:
        return max(1, len(self.named)) * math.prod(map(len, self.vary.values())) * self.seeds

    def with_paths(self, move: Callable[[Values], Values]) -> Self:
        vary = {key: {text: move({key: it})[key] for text, it in own.items()} for key, own in self.vary.items()}
        return replace(self, values=move(self.values), named={n: move(it) for n, it in self.named.items()}, vary=vary)

    def to_toml(self) -> str:
        vary = {key: list(choices.values()) for key, choices in self.vary.items()}
        table = SweepTable(seeds=self.seeds, against=self.against, vary=vary, variants=self.named)
        sweep = table.model_copy(update={"published": self.published}).model_dump(exclude_defaults=True)
        return tomli_w.dumps(self.values | {"sweep": sweep})


def is_sweep(source: str) -> bool:
    return source in STUDIES or "sweep" in _read_source(source)[0]


def read_grid(
    source: str,
    assignments: Sequence[str],
    variations: Sequence[str],
    variants: Sequence[str],
    seeds: int | None,
    against: str | None,
) -> Grid:
    tables, path = _read_source(source)
    table, here = _sweep_table(tables.pop("sweep", {}), source), Path()
    overrides, unread = read_assignments(assignments)
    problems = [it.message for it in unread]
    base = table.base and (table.base if table.base in PRESETS else str(path.parent / Path(table.base).expanduser()))
    values = (read_request(base, []).values if base else {}) | anchored(flatten(tables), path.parent)

    named = {name: anchored(flatten(changes), path.parent) for name, changes in table.variants.items()}
    for name, changes in _read_variants(variants, problems):
        problems += [f"two variants are called {name}; rename one"] * (name in named)
        named[name] = anchored(changes, here)

    listed = {key: it if isinstance(it, list) else [it] for key, it in flatten(table.vary).items()}
    vary = {key: _choices(key, it, path.parent, problems) for key, it in listed.items() if key not in overrides}
    vary |= {key: _choices(key, it, here, problems) for key, it in _read_variations(variations, overrides, problems)}

    count = seeds or (1 if "seed" in vary else table.seeds)
    values |= anchored(overrides, here)
    grid = Grid(path.stem, values, named, vary, count, against or table.against, table.published)
    if problems := problems or list(_conflicts(grid, overrides)):
        raise InputError(*problems)
    return replace(grid, notes=list(_overruled(named, overrides)))


def _read_source(source: str) -> tuple[Values, Path]:
    if source in STUDIES:
        return read_study(source), Path(f"{source}.toml")
    if not (path := PRESETS.get(source, Path(source).expanduser())).exists() or path.is_dir():
        raise InputError(f"{source} is no file, preset or study; see `splitrange presets` and `splitrange studies`")
    return read_tables(path), path


def _sweep_table(table: object, source: str) -> SweepTable:
    try:
        return SweepTable.model_validate(table)
    except ValidationError as invalid:
        unknown = f"there is no such key; [sweep] has {', '.join(SweepTable.model_fields)}"
        raise InputError(
            *(
                f"{source}: {'.'.join(map(str, ['sweep', *it['loc']]))}: "
                + (unknown if it["type"] == "extra_forbidden" else it["msg"])
                for it in invalid.errors()
            )
        ) from invalid


def _read_variants(variants: Sequence[str], problems: list[str]) -> Iterator[tuple[str, Values]]:
    for variant in variants:
        name, colon, rest = variant.partition(":")
        try:
            changes, unread = read_assignments(shlex.split(rest))
            is_clear = bool(name.strip()) and not unread and (bool(colon) or "=" not in name)
        except ValueError:  # an open quote
            is_clear = False
        if is_clear:
            yield name.strip(), changes
        else:
            problems.append(f"--variant {variant}: write it as 'NAME: KEY=VALUE KEY=VALUE', such as 'short: rounds=5'")


def _read_variations(variations: Sequence[str], fixed: Values, problems: list[str]) -> Iterator[tuple[str, list[Any]]]:
    seen = set(fixed)
    for variation in variations:
        key, equals, text = (part.strip() for part in variation.partition("="))
        if not (key and equals):
            problems.append(f"--vary {variation}: write it as KEY=A,B,C, such as --vary model.cut=4,5,6")
        elif key in seen:
            problems.append(f"--vary {key}: that key is already set or varied; give all its values in one --vary")
        else:
            seen.add(key)
            yield key, [read_value(it.strip()) for it in _VALUE.findall(text) if it.strip()]


def _choices(key: str, values: list[Any], folder: Path, problems: list[str]) -> dict[str, Any]:
    choices = {as_typed(value): anchored({key: value}, folder)[key] for value in values}
    if not values or len(choices) < len(values):
        problems.append(f"{key} is varied over {'a value twice' if values else 'no values'}; list each one once")
    return choices


def _conflicts(grid: Grid, overrides: Values) -> Iterator[str]:
    if grid.runs > MAX_RUNS:
        yield f"this sweep has {grid.runs:,} runs, and the limit is {MAX_RUNS:,}; vary less, or take fewer seeds"
        return
    if "seed" in grid.vary and grid.seeds > 1:
        yield "the seed is varied, and --seeds is given too; keep one of them"
    for name, changes in grid.named.items():
        for key in changes.keys() & grid.vary.keys():
            yield f"{key} is varied, and the variant {name} sets it too; keep one of them"
    for key in overrides:
        if grid.named and all(key in changes for changes in grid.named.values()):
            yield f"--set {key} would change nothing, as every variant sets it; change the variants instead"
    yield from reference_problems(grid.against, [variant.name for variant in grid.variants()])


def _overruled(named: dict[str, Values], overrides: Values) -> Iterator[str]:
    """A variant's own values win, or its name would no longer say what ran."""
    for key in overrides:
        if names := [name for name, changes in named.items() if key in changes]:
            yield f"--set {key} does not apply to the variants that set it themselves: {'; '.join(names)}."
