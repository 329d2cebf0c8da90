"""Rows from runs that no sweep has named: those with the same settings and code are one row."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from splitrange.settings.writing import as_typed
from splitrange_orchestrator.comparison.rows import Row
from splitrange_orchestrator.experiment.fingerprints import counts_for_result
from splitrange_orchestrator.results.stored_run import StoredRun

# These follow from other keys when they are `auto`, so they name a row only if nothing else does.
_DERIVED = (
    *("data.train_samples", "data.test_samples", "data.size", "data.channels", "model.width", "clients.per_round"),
    *("clients.samples", "train.steps_per_round", "train.lr", "attack.start_round", "attack.lr_factor"),
    "attack.weights",
)
_DIGITS, _KEYS_A_NAME = 8, 2


def rows_of(runs: Sequence[StoredRun]) -> list[Row]:
    """A second run of one seed is no second sample, so it gets a row of its own."""
    groups: dict[str, list[dict[int, StoredRun | None]]] = defaultdict(list)
    facts: dict[str, dict[str, str]] = {}
    for run in sorted(runs, key=lambda run: not run.is_completed):
        own = _facts(run)
        facts[identity := json.dumps(own, sort_keys=True)] = own
        seed, repeats = run.values["seed"], groups[identity]
        if all(seed in it for it in repeats):
            repeats.append({})
        next(it for it in repeats if seed not in it)[seed] = run
    keys, rows = _telling_keys(list(facts.values())), []
    # Many keys in every name would hide the one that matters, so a value that most rows have goes unsaid.
    counts = Counter((key, own.get(key)) for own in facts.values() for key in keys)
    unsaid = {pair for pair, count in counts.items() if 2 * count > len(facts) and len(keys) > _KEYS_A_NAME}
    for identity, repeats in groups.items():
        varied = {key: facts[identity][key] for key in keys if key in facts[identity]}
        name = ", ".join(f"{key}={text}" for key, text in varied.items() if (key, text) not in unsaid)
        name = name or "the common settings"
        for number, seeds in enumerate(repeats):
            rows.append(Row(name + f" (repeat {number})" * bool(number), dict(sorted(seeds.items())), varied))
    return rows


def differing_settings(rows: Sequence[Row]) -> dict[str, dict[str, str]]:
    """For each row that has a completed run: every key in which any two of them differ."""
    facts = {row.name: _facts(run) for row in rows for run in row.completed.values()}
    keys = _differing_keys(list(facts.values()))
    return {name: {key: own.get(key, "") for key in keys} for name, own in facts.items()} if keys else {}


def _facts(run: StoredRun) -> dict[str, str]:
    settings = {key: as_typed(value) for key, value in run.values.items() if counts_for_result(key) and key != "seed"}
    return settings | {f"sha256({key})": digest[:_DIGITS] for key, digest in run.result.inputs.items()}


def _differing_keys(facts: Sequence[dict[str, str]]) -> list[str]:
    keys = dict.fromkeys(key for own in facts for key in own)
    return [key for key in keys if len({own.get(key) for own in facts}) > 1]


def _telling_keys(facts: Sequence[dict[str, str]]) -> list[str]:
    """Every key that was chosen differently, and as many others as it takes to tell the rows apart."""

    def kinds(keys: Sequence[str]) -> int:
        return len({tuple(own.get(key) for key in keys) for own in facts})

    differing = _differing_keys(facts)
    chosen = [
        key
        for key in differing
        if key not in _DERIVED and not key.startswith("sha256") and all(key in it for it in facts)
    ]
    for key in differing:
        if kinds([*chosen, key]) > kinds(chosen):
            chosen.append(key)
    return chosen
