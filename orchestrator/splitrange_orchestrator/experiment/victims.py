"""Which images the probe rounds use, and the average image that stands for knowing nothing."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from splitrange.data.dataset import Images, Indices, Pixels
from splitrange.preflight.data_checks import MAX_PROBE_PIXELS
from splitrange.seeds import random_stream
from splitrange.settings.schema import Settings


class Victim(NamedTuple):
    """`shard` numbers an honest client, and `places` are in that shard."""

    shard: int
    places: Indices
    images: Images


@dataclass(frozen=True)
class Victims:
    """A victim for `each` attacked update, and a round's worth for each of the attacked `averages`.

    `others` are the training images that are not attacked, and `average_image` is theirs.
    """

    each: list[Victim]
    averages: list[list[Victim]]
    why_no_averages: str
    others: Images
    average_image: Pixels

    @classmethod
    def of(cls, settings: Settings, train: Images, shards: list[Images]) -> Self:
        size = settings.inversion.batch_size

        def victim(number: int) -> Victim:
            turn, shard = divmod(number, len(shards))
            order = random_stream(settings.seed, "probes", shard).permutation(len(shards[shard]))
            places = order.take(turn * size + np.arange(size), mode="wrap")
            return Victim(shard, places, shards[shard].take(places))

        updates, roster = settings.inversion.images // size, min(settings.clients.per_round or len(shards), len(shards))
        why_not = _why_no_averages(settings, roster, train.shape[1])
        averages = math.ceil(updates / roster) if settings.attacks_updates and not why_not else 0
        victims = [victim(number) for number in range(max(updates, averages * roster))]
        others = _without(train, victims) or _without(train, victims[:updates])
        rosters = [victims[place * roster :][:roster] for place in range(averages)]
        return cls(victims[:updates], rosters, why_not, others, _average(others))

    def in_batches(self, shards: list[Images], size: int) -> list[Victim]:
        """The same images, a client's together."""
        batches = []
        for number, shard in enumerate(shards):
            places = np.array([place for it in self.each if it.shard == number for place in it.places], np.int64)
            parts = (places[start : start + size] for start in range(0, len(places), size))
            batches += [Victim(number, part, shard.take(part)) for part in parts]
        return batches

    def others_of_class(self, label: int) -> Images:
        """All the others, if that class has none."""
        return self.others.take(np.flatnonzero(self.others.labels == label)) or self.others

    def strangers(self, labels: Indices, random: np.random.Generator) -> Pixels:
        """For each label, one of that class's other training images."""
        classes = {label: self.others_of_class(label) for label in np.unique(labels).tolist()}
        return np.concatenate([classes[it].take(random.integers(len(classes[it]), size=1)).pixels for it in labels])

    def class_averages(self, labels: Indices) -> Pixels:
        """For each label, the average of that class's other training images."""
        averages = {label: _average(self.others_of_class(label)) for label in np.unique(labels).tolist()}
        return np.stack([averages[label] for label in labels])


def _why_no_averages(settings: Settings, roster: int, side: int) -> str:
    if roster < settings.clients.minimum:
        return "there are fewer honest clients than clients.minimum, so no average of theirs could be attacked"
    if (images := roster * settings.inversion.batch_size) > (most := MAX_PROBE_PIXELS // side**2):
        return f"a round's average holds {images:,} images, and at this size at most {most:,} can be attacked at once"
    return ""


def _without(train: Images, victims: list[Victim]) -> Images:
    rows = np.arange(len(train)) if train.rows is None else train.rows
    return train.take(np.flatnonzero(~np.isin(rows, np.concatenate([np.asarray(it.images.rows) for it in victims]))))


def _average(images: Images) -> Pixels:
    return np.asarray(np.rint(images.total() / len(images)), np.uint8)
