"""Which images the probe rounds use, and the average image that stands for knowing nothing."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from splitrange.data.dataset import Images, Indices, Pixels
from splitrange.seeds import random_stream
from splitrange.settings.schema import Settings


class Victim(NamedTuple):
    """`shard` numbers an honest client, and `places` are in that shard."""

    shard: int
    places: Indices
    images: Images


@dataclass(frozen=True)
class Victims:
    """A victim for each attacked update. `average_image` is of the other training images."""

    each: list[Victim]
    average_image: Pixels

    @classmethod
    def of(cls, settings: Settings, train: Images, shards: list[Images]) -> Self:
        size, each = settings.inversion.batch_size, []
        for number in range(settings.inversion.images // size):
            turn, shard = divmod(number, len(shards))
            places = random_stream(settings.seed, "probes", shard).permutation(len(shards[shard]))[turn * size :][:size]
            each.append(Victim(shard, places, shards[shard].take(places)))
        attacked = sum(victim.images.total() for victim in each)
        average = (train.total() - attacked) / (len(train) - settings.inversion.images)
        return cls(each, np.rint(average).astype(np.uint8))

    def in_batches(self, shards: list[Images], size: int) -> list[Victim]:
        """The same images, a client's together."""
        batches = []
        for number, shard in enumerate(shards):
            places = np.array([place for it in self.each if it.shard == number for place in it.places], np.int64)
            parts = (places[start : start + size] for start in range(0, len(places), size))
            batches += [Victim(number, part, shard.take(part)) for part in parts]
        return batches

    def class_averages(self, train: Images, labels: Indices) -> Pixels:
        """For each label, the average of that class's other training images."""

        def of_class(images: Images, label: int) -> Images:
            return images.take(np.flatnonzero(images.labels == label))

        averages = {}
        for label in np.unique(labels):
            members, attacked = of_class(train, label), [of_class(it.images, label) for it in self.each]
            others, total = len(members) - sum(map(len, attacked)), members.total() - sum(it.total() for it in attacked)
            averages[label] = np.rint(total / others).astype(np.uint8) if others else self.average_image
        return np.stack([averages[label] for label in labels])
