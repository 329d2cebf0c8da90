"""The counts that `auto` comes to."""

import math
from typing import NamedTuple

from splitrange.catalogue import MODELS
from splitrange.data.dataset import Dataset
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


def count_out(settings: Settings, data: Dataset) -> Counts:
    train_samples = settings.data.train_samples or len(data.train)
    each = settings.clients.samples or (train_samples - settings.attack.samples) // settings.clients.count
    return Counts(
        train_samples=train_samples,
        test_samples=settings.data.test_samples or len(data.test),
        size=settings.data.size or max(data.train.pixels.shape[1:3]),
        clients=all_clients(settings),
        per_round=settings.clients.per_round or all_clients(settings),
        samples_each=each,
        steps=settings.train.steps_per_round or math.ceil(each / settings.train.batch_size),
        start_round=start_round(settings),
    )


def cut_of(settings: Settings) -> int:
    """In federated mode it lies after the last layer."""
    entry = MODELS[settings.model.name]
    return entry.layers if settings.mode == "federated" else settings.model.cut or entry.cut


def all_clients(settings: Settings) -> int:
    return settings.clients.count + (settings.attack.name != "none")


def start_round(settings: Settings) -> int:
    return settings.attack.start_round or min(2, max(1, settings.rounds))
