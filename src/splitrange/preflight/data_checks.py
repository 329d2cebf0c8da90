"""Checks of settings against the data."""

import math
from collections.abc import Iterator

from splitrange.data.dataset import Dataset
from splitrange.data.partition import share_out, training_subset
from splitrange.errors import InputError
from splitrange.preflight.checks import Conflict
from splitrange.preflight.counts import Counts, resolve_counts
from splitrange.settings.data_settings import MAX_SIZE, MIN_SIZE
from splitrange.settings.schema import MAX_CLIENTS, Settings

# The search keeps every activation of a batch several times over.
MAX_PROBE_PIXELS = 2**20


def check_data(settings: Settings, data: Dataset) -> Iterator[Conflict]:
    counts = resolve_counts(settings, data)
    for key, wanted, there in (
        ("data.train_samples", counts.train_samples, len(data.train)),
        ("data.test_samples", counts.test_samples, len(data.test)),
    ):
        if wanted > there:
            yield Conflict((), f"{key} = {wanted}, but {settings.data.source} has {there}; choose 1 to {there}")
    weights, classes = settings.train.class_weights, len(data.classes)
    if not isinstance(weights, str) and len(weights) != classes:
        yield Conflict(
            ("data.classes",), f"train.class_weights = {list(weights)}, but there are {classes} classes; give one each"
        )
    if settings.data.partition == "natural" and not data.sites:
        yield Conflict(
            ("data.layout",),
            f"data.partition = natural, but {settings.data.source} names no sites; "
            "give a folder of SITE/CLASS/image, or a CSV with the column client",
        )
        return
    if len(data.sites) > MAX_CLIENTS and settings.data.partition == "natural":
        yield Conflict((), f"data.source has {len(data.sites)} sites, over the limit of {MAX_CLIENTS}; merge some")
        return
    clients, attackers = settings.clients.count, settings.attack.samples
    available, each = min(counts.train_samples, len(data.train)), settings.clients.samples or 1
    if clients * each + attackers > available:
        asked = f"clients.samples = {each}" if settings.clients.samples else "at least 1 image"
        yield Conflict(
            ("clients.count",),
            f"clients.count = {clients} with {asked} each, and attack.samples = {attackers}, need "
            f"{clients * each + attackers} training images, but there are {available}; lower one of them",
        )
    elif counts.train_samples <= len(data.train) and (settings.data.partition != "iid" or settings.attack.classes):
        yield from _check_partition(settings, data)
    a_round = (1 if settings.is_inference else counts.steps) * settings.train.batch_size
    if settings.attack.name != "none" and (settings.attack.queries or a_round) < a_round:
        yield Conflict(
            ("train.batch_size", "train.steps_per_round", "clients.count", "clients.samples"),
            f"attack.queries = {settings.attack.queries} pays for no round, which takes {a_round}; raise it",
        )
    if not MIN_SIZE <= counts.size <= MAX_SIZE:
        yield Conflict(("data.size",), f"data.size comes to {counts.size}; set it to {MIN_SIZE} to {MAX_SIZE}")
    elif settings.data.crop > counts.size // 2:
        yield Conflict(
            ("data.size",),
            f"data.crop = {settings.data.crop} would shift most of a {counts.size}-pixel image out of view; "
            f"choose 0 to {counts.size // 2}",
        )
    if settings.inversion.attack != "none":
        yield from _check_probes(settings, counts)


def _check_partition(settings: Settings, data: Dataset) -> Iterator[Conflict]:
    keys = ("clients.count", "data.class_share", "data.dirichlet_alpha", "attack.classes", "attack.samples")
    try:
        sizes = [len(shard) for shard in share_out(training_subset(data.train, settings), settings).honest]
    except InputError as error:
        yield Conflict(keys, str(error))
        return
    inversion = settings.inversion
    wanted = math.ceil(inversion.images / inversion.batch_size / len(sizes)) * inversion.batch_size
    if inversion.attack != "none" and settings.data.partition != "iid" and min(sizes) < wanted:
        yield Conflict(
            keys, f"inversion.images = {inversion.images} takes {wanted} a client, and one has {min(sizes)}; lower it"
        )


def _check_probes(settings: Settings, counts: Counts) -> Iterator[Conflict]:
    inversion = settings.inversion
    at_most = counts.samples_each // inversion.batch_size * inversion.batch_size * settings.clients.count
    at_most = min(at_most, counts.train_samples // 2)  # the average image is made of the others
    if counts.samples_each > 0 and inversion.images > at_most:
        yield Conflict(
            ("inversion.images", "clients.count", "clients.samples"),
            f"inversion.images = {inversion.images}, but in whole batches of {inversion.batch_size}, and within half "
            f"of the training images, the clients can give {at_most}; lower it, or inversion.batch_size",
        )
    if (
        settings.attacks_updates
        and counts.size <= MAX_SIZE
        and inversion.batch_size > (most := MAX_PROBE_PIXELS // counts.size**2)
    ):
        yield Conflict(
            ("data.size",), f"inversion.batch_size = {inversion.batch_size}; at {counts.size} pixels choose 1 to {most}"
        )
