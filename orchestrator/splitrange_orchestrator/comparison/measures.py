"""The figures of a result that can be compared, and their statistics over seeds."""

import math
import statistics
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Self

from splitrange_orchestrator.comparison.rows import Row
from splitrange_orchestrator.results.records import Result

CONFIDENCE = 0.95


class Measure(NamedTuple):
    """`key` is its place in result.json. People see it times `scale`, to so many `decimals`."""

    key: str
    title: str
    scale: float = 100
    decimals: int = 1

    def of(self, result: Result) -> float | None:
        value: object = reduce(lambda part, name: part and getattr(part, name), self.key.split("."), result)
        return float(value) if isinstance(value, int | float) else None

    def by_seed(self, row: Row) -> dict[int, float]:
        return {seed: it for seed, run in row.completed.items() if (it := self.of(run.result)) is not None}

    def differences(self, row: Row, reference: Row) -> list[float]:
        """On the seeds that both have. One seed gives both the same images, initial weights and batches."""
        theirs = self.by_seed(reference)
        return [value - theirs[seed] for seed, value in self.by_seed(row).items() if seed in theirs]


class Accuracies(NamedTuple):
    target: Measure
    surrogate: Measure
    floor: Measure
    relabelled: Measure

    @classmethod
    def of(cls, *, is_balanced: bool) -> Self:
        score = "balanced_accuracy" if is_balanced else "accuracy"
        parts = {
            "target": "Target",
            "extraction": "Surrogate",
            "floor": "Silent thief",
            "extraction.relabelled": "Relabelled",
        }
        return cls(*(Measure(f"{part}.{score}", title) for part, title in parts.items()))


FIDELITY = Measure("extraction.fidelity", "Fidelity")
# Of the thief with the largest share.
STOLEN = Measure("theft.balanced_accuracy", "Stolen")
ALONE = Measure("theft.alone", "Alone")
SHARE = Measure("theft.share", "Share")
SIDE_EFFECTS = (
    Measure("dispatch.attacker_withheld", "Attacker withheld"),
    Measure("dispatch.honest_withheld", "Honest withheld"),
    Measure("transfer.fgsm", "FGSM"),
    Measure("transfer.pgd", "PGD"),
)
PSNR = Measure("inversion.psnr", "Strongest", 1)
NAIVE_PSNR = Measure("inversion.naive_psnr", "Naive", 1)
LABEL_PSNR = Measure("inversion.label_floor.psnr", "Label guess", 1)
FLOOR_PSNR = Measure("inversion.floor_psnr", "Blind guess", 1)
GAIN = Measure("inversion.psnr_gain", "Gain", 1)
PICKED_OUT = Measure("inversion.picked_out", "Picked out, %", 100, 0)
LIKENESS = (Measure("inversion.ssim", "SSIM", 1, 2), Measure("inversion.mse", "MSE", 1, 4))
EPSILON = Measure("privacy.epsilon", "ε", 1, 2)
QUERIES = Measure("extraction.queries", "Queries", 1, 0)

# The same whenever a run is repeated.
SCORES = (
    *(
        it
        for pair in zip(Accuracies.of(is_balanced=False), Accuracies.of(is_balanced=True), strict=True)
        for it in pair
    ),
    *(FIDELITY, QUERIES, *SIDE_EFFECTS, PSNR, NAIVE_PSNR, LABEL_PSNR, FLOOR_PSNR, *LIKENESS, EPSILON),
    *(STOLEN, ALONE, SHARE, GAIN, PICKED_OUT),
)
COSTS = (
    Measure("encryption.upload_bytes", "Upload, MB", 1e-6, 2),
    Measure("encryption.cpu_seconds", "Encryption, CPU s", 1, 2),
    Measure("timing.step_seconds", "Step, ms", 1000, 0),
    Measure("timing.total_seconds", "Run, s", 1, 0),
)


class Summary(NamedTuple):
    """`deviation` is the sample's, so one value has none."""

    mean: float
    deviation: float | None
    seeds: int

    @classmethod
    def of(cls, values: Sequence[float]) -> Self | None:
        if not values:
            return None
        has_spread = len(values) > 1 and all(map(math.isfinite, values))
        return cls(statistics.fmean(values), statistics.stdev(values) if has_spread else None, len(values))

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's, for the mean."""
        if self.deviation is None:
            return None
        from scipy.special import stdtrit  # slow to import

        margin = float(stdtrit(self.seeds - 1, (1 + CONFIDENCE) / 2)) * self.deviation / math.sqrt(self.seeds)
        return self.mean - margin, self.mean + margin

    @property
    def excludes_zero(self) -> bool:
        return (interval := self.interval) is not None and not interval[0] <= 0 <= interval[1]


def summary(measure: Measure, row: Row) -> Summary | None:
    return Summary.of(list(measure.by_seed(row).values()))


def measured(measures: Sequence[Measure], rows: Sequence[Row]) -> list[Measure]:
    return [measure for measure in measures if any(map(measure.by_seed, rows))]
