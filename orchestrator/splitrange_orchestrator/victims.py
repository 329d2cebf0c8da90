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
        attacked = sum(victim.images.pixels.sum(0, np.int64) for victim in each)
        average = (train.pixels.sum(0, np.int64) - attacked) / (len(train) - settings.inversion.images)
        return cls(each, np.rint(average).astype(np.uint8))
