"""Choosing which images are used, and who holds them."""

from typing import NamedTuple

import numpy as np

from splitrange.data.dataset import Images, Indices


class Shards(NamedTuple):
    honest: list[Images]
    attacker: Images


def stratified_order(images: Images, random: np.random.Generator) -> Indices:
    """A shuffle in which every stretch holds the classes in about their overall proportions."""
    position = np.empty(len(images))
    for label in np.unique(images.labels):
        members = np.flatnonzero(images.labels == label)
        position[members] = (random.permutation(len(members)) + random.random(len(members))) / len(members)
    return np.argsort(position)


def subset(images: Images, count: int, random: np.random.Generator) -> Images:
    return images if count == len(images) else images.take(stratified_order(images, random)[:count])


def share_out(images: Images, clients: int, each: int, attacker_samples: int, random: np.random.Generator) -> Shards:
    """The attacker's images come off the far end, so that their number does not move the honest shards."""
    order = stratified_order(images, random)
    honest = [images.take(order[index * each : (index + 1) * each]) for index in range(clients)]
    return Shards(honest, images.take(order[len(order) - attacker_samples :]))
