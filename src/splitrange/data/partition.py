"""Choosing which images are used, and who holds them."""

from typing import NamedTuple

import numpy as np

from splitrange.data.dataset import Images, Indices
from splitrange.errors import InputError
from splitrange.seeds import random_stream
from splitrange.settings.schema import Settings


class Shards(NamedTuple):
    """`floor` is what the verdict's floor is trained on: the attacker's images, or else some that it might have had."""

    honest: list[Images]
    attacker: Images
    floor: Images


def stratified_order(images: Images, random: np.random.Generator) -> Indices:
    """A shuffle in which every stretch holds the classes in about their overall proportions."""
    position = np.empty(len(images))
    for label in np.unique(images.labels):
        members = np.flatnonzero(images.labels == label)
        position[members] = (random.permutation(len(members)) + random.random(len(members))) / len(members)
    return np.argsort(position)


def subset(images: Images, count: int, random: np.random.Generator) -> Images:
    return images if count == len(images) else images.take(stratified_order(images, random)[:count])


def training_subset(images: Images, settings: Settings) -> Images:
    return subset(images, settings.data.train_samples or len(images), random_stream(settings.seed, "train"))


def share_out(images: Images, settings: Settings) -> Shards:
    """The attacker's images come off the far end, so that their number does not move `iid` shards of a given size."""
    attack, clients, most = settings.attack, settings.clients.count, settings.clients.samples
    order = stratified_order(images, random_stream(settings.seed, "shards"))
    random = random_stream(settings.seed, "partition")
    classes = random.permutation(np.unique(images.labels))
    # The last of the classes, which are those that honest clients lack if they lack any.
    eligible = order[np.isin(images.labels[order], classes[-(attack.classes or len(classes)) :])]
    if attack.samples > len(eligible):
        raise InputError(
            f"attack.samples = {attack.samples}, but attack.classes = {attack.classes} leaves {len(eligible)} images"
        )
    owned = eligible[len(eligible) - attack.samples :]
    floor = owned if attack.samples else eligible[::-1][: attack.floor_samples]
    rest = order[~np.isin(order, owned)]
    if settings.data.partition == "natural":
        assert images.sites is not None
        honest = [rest[images.sites[rest] == site][:most] for site in range(clients)]
        if empty := sum(not len(shard) for shard in honest):
            raise InputError(
                f"data.partition = natural leaves {empty} of the {clients} sites no image; "
                "raise data.train_samples, or lower attack.samples"
            )
    elif settings.data.partition in ("auto", "iid"):
        each = most or len(rest) // clients
        honest = [rest[index * each : (index + 1) * each] for index in range(clients)]
    else:
        shares = _class_shares(settings, len(classes), random)
        honest = [shard[:most] for shard in _dealt(rest, images.labels[rest], classes, shares, random)]
        if empty := sum(not len(shard) for shard in honest):
            wider = "data.class_share" if settings.data.partition == "classes" else "data.dirichlet_alpha"
            raise InputError(
                f"data.partition = {settings.data.partition} leaves {empty} of the {clients} clients no image; "
                f"raise {wider}, or lower clients.count"
            )
    return Shards([images.take(shard) for shard in honest], images.take(owned), images.take(floor))


def _class_shares(settings: Settings, classes: int, random: np.random.Generator) -> np.ndarray:
    """As (classes, clients). A row adds up to 1, or to 0 for a class that only the attacker holds."""
    data, attack, clients = settings.data, settings.attack, settings.clients.count
    if data.partition == "dirichlet":
        return random.dirichlet(np.full(clients, data.dirichlet_alpha), classes)
    each = max(1, round(data.class_share * classes))
    if clients * each + (attack.classes or 0) * bool(attack.samples) < classes:
        raise InputError(
            f"data.class_share = {data.class_share:g} gives {clients} clients {each} of the {classes} classes each, "
            "so nobody would hold the others; raise it, or clients.count"
        )
    holds = np.zeros((classes, clients))
    places = np.arange(clients * each)
    holds[places % classes, places // each] = 1
    return np.asarray(holds / holds.sum(1, keepdims=True).clip(min=1))


def _dealt(
    order: Indices, labels: Indices, classes: Indices, shares: np.ndarray, random: np.random.Generator
) -> list[Indices]:
    """Holders are shuffled within a class, so that the start of a shard has the shard's own mix."""
    holders = np.full(len(order), -1)
    for label, row in zip(classes, shares, strict=True):
        members = random.permutation(np.flatnonzero(labels == label))
        ends = np.rint(row.cumsum() * len(members)).astype(np.int64)
        holders[members[: ends[-1]]] = np.repeat(np.arange(len(row)), np.diff(ends, prepend=0))
    return [order[holders == client] for client in range(shares.shape[1])]
