"""The counts that `auto` comes to."""

import math
from itertools import pairwise
from typing import NamedTuple

from splitrange.data.dataset import Dataset
from splitrange.settings.data_settings import usual_size
from splitrange.settings.schema import Settings


class Counts(NamedTuple):
    train_samples: int
    test_samples: int
    size: int
    clients: int
    per_round: int
    samples_each: int
    steps: int
    start_round: int


def resolve_counts(settings: Settings, data: Dataset) -> Counts:
    train_samples = settings.data.train_samples or len(data.train)
    each = settings.clients.samples or (train_samples - settings.attack.samples) // settings.clients.count
    return Counts(
        train_samples=train_samples,
        test_samples=settings.data.test_samples or len(data.test),
        size=settings.data.size or usual_size(max(data.train.shape[1:3])),
        clients=all_clients(settings),
        per_round=settings.clients.per_round or all_clients(settings),
        samples_each=each,
        steps=settings.train.steps_per_round or math.ceil(each / settings.train.batch_size),
        start_round=start_round(settings),
    )


def all_clients(settings: Settings) -> int:
    return settings.clients.count + (settings.attack.name != "none")


def start_round(settings: Settings) -> int:
    return settings.training_rounds + 1 if settings.is_inference else settings.attack.start_round or 1


def steps_by_round(settings: Settings, steps: int) -> list[int]:
    """Rounds of inference grow by a fixed factor, so that the theft is scored after few answers and after many."""
    training, rounds = settings.training_rounds, settings.rounds - settings.training_rounds
    if not settings.is_inference:
        return [steps] * settings.rounds
    total = (settings.attack.queries or 0) // settings.train.batch_size or rounds * steps
    ends = [
        min(max(it + 1, round(total ** (it / (rounds - 1)))), total - (rounds - 1 - it)) for it in range(rounds - 1)
    ]
    return [steps] * training + [end - start for start, end in pairwise([0, *ends, total])][:rounds]
