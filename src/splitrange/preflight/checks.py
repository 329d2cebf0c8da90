"""Checks of settings against each other and this machine."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from splitrange.catalogue import AGAINST_INFERENCE, ATTACK, CLIENT_DEFENCE, REPLY_DEFENCE, installed_backends
from splitrange.preflight.counts import all_clients, start_round
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import Settings
from splitrange.settings.section import HUB, is_plugin

MAX_STEPS = 1_000_000


class Conflict(NamedTuple):
    """`keys` are those that the message rests on."""

    keys: tuple[str, ...]
    message: str


def check_settings(settings: Settings) -> Iterator[Conflict]:
    if (steps := settings.train.steps_per_round or 0) > MAX_STEPS:
        yield Conflict((), f"train.steps_per_round = {steps}; choose at most {MAX_STEPS:,}")
    if (frozen := settings.train.frozen_rounds) and settings.mode == "federated":
        yield Conflict(("mode",), f"train.frozen_rounds = {frozen} needs a split server to query; set it to 0")
    elif frozen > settings.rounds and not settings.is_inference:
        yield Conflict(
            ("rounds",),
            f"train.frozen_rounds = {frozen} leaves none of the {settings.rounds} rounds to train; raise rounds",
        )
    if settings.model.init != "torch" and is_plugin(settings.model.name):
        yield Conflict((), f"model.init = {settings.model.init} is for built-in models; set it to torch")
    if settings.training_rounds or not settings.is_inference:  # otherwise nothing is averaged
        yield from _check_roster(settings)
    if settings.attack.name != "none":
        yield from _check_attack(settings)
    yield from _check_protection(settings)
    yield from _check_inversion(settings)


def _check_roster(settings: Settings) -> Iterator[Conflict]:
    clients, everyone = settings.clients, all_clients(settings)
    keys = ("clients.count", "attack.name")
    if clients.per_round and clients.per_round > everyone:
        yield Conflict(
            keys,
            f"clients.per_round = {clients.per_round}, but there are {everyone} clients, any attacker included; "
            "lower it, or raise clients.count",
        )
    elif clients.per_round and clients.per_round < clients.minimum:
        yield Conflict(
            ("clients.minimum",),
            f"clients.per_round = {clients.per_round} is below clients.minimum = {clients.minimum}, "
            "so no sum could be opened; raise it, or lower clients.minimum",
        )
    needs = needs_of(ATTACK, settings.attack.name)
    is_always_there = (
        start_round(settings) == 1 and needs.queries and not (settings.attack.queries or needs.steps_option)
    )
    at_first = everyone if is_always_there else clients.count
    if at_first < clients.minimum and settings.data.partition == "natural":
        yield Conflict(
            ("clients.minimum", "attack.start_round"),
            f"data.source has {clients.count} sites, and a sum needs clients.minimum = {clients.minimum} updates; "
            "lower that, or set data.partition = iid",
        )
    elif at_first < clients.minimum:
        yield Conflict(
            (*keys, "clients.minimum", "attack.start_round", "rounds"),
            f"clients.count = {clients.count} gives round 1 only {at_first} of the clients.minimum = "
            f"{clients.minimum} updates that a sum needs; raise it, or lower clients.minimum",
        )


def _check_attack(settings: Settings) -> Iterator[Conflict]:
    attack = settings.attack
    if settings.mode == "federated":
        yield Conflict(
            ("attack.name",),
            f"attack.name = {attack.name} steals a server half, and mode = federated has none; set attack.name = none",
        )
    elif not settings.rounds:
        yield Conflict(
            ("attack.name", "mode"),
            f"rounds = 0 gives {attack.name} no round to attack; raise rounds, or set attack.name = none",
        )
    elif start_round(settings) > settings.rounds:
        yield Conflict(
            ("rounds", "attack.name"),
            f"attack.start_round = {attack.start_round}, but rounds = {settings.rounds}, so the attacker would "
            f"never join; choose 1 to {settings.rounds}, or set attack.name = none",
        )
    if settings.rounds and attack.surrogate_start_round > settings.rounds:
        yield Conflict(
            ("rounds", "attack.name"),
            f"attack.surrogate_start_round = {attack.surrogate_start_round}, but rounds = {settings.rounds}, so the "
            f"surrogate would learn nothing; choose 1 to {settings.rounds}",
        )
    needs = needs_of(ATTACK, attack.name)
    if needs.queries and needs.answers != settings.is_inference and settings.is_split:
        source, other = (
            ("the answers of mode = inference", "emgan")
            if needs.answers
            else ("the replies of training", AGAINST_INFERENCE)
        )
        yield Conflict(
            ("mode",), f"attack.name = {attack.name} learns from {source}, and mode = {settings.mode}; choose {other}"
        )
    if needs.real_samples and not attack.samples:
        yield Conflict(
            ("attack.samples",), f"attack.name = {attack.name} learns from real images; set attack.samples, say to 50"
        )
    if not attack.generators and not attack.samples:
        yield Conflict(
            ("attack.samples", "attack.name"),
            "attack.generators = 0 and attack.samples = 0 leave the attacker nothing to send; raise one of them",
        )


def _check_protection(settings: Settings) -> Iterator[Conflict]:
    defence, encryption = settings.defence, settings.encryption
    if settings.mode == "federated" and defence.reply != "none":
        yield Conflict(
            (), f"defence.reply = {defence.reply} needs a split server, and mode = federated has none; set it to none"
        )
    if settings.mode == "federated" and not settings.sends_replies:
        yield Conflict(
            (),
            f"defence.client = {', '.join(defence.client)} does without a split server's replies, and mode = federated "
            "has no split server; choose another defence",
        )
    for name in defence.client if settings.mode == "federated" else ():
        if needs_of(CLIENT_DEFENCE, name).activations:
            yield Conflict((), f"defence.client = {name} guards the activations, and mode = federated sends none")
    if (settings.clients.per_round or all_clients(settings)) < (peers := needs_of(REPLY_DEFENCE, defence.reply).peers):
        yield Conflict(
            ("clients.count", "clients.per_round", "attack.name"),
            f"defence.reply = {defence.reply} compares clients, and needs {peers} in a round; "
            "raise clients.count or clients.per_round",
        )
    if encryption.noise and not encryption.is_partial:
        yield Conflict(
            ("encryption.fraction",),
            f"encryption.noise = {encryption.noise:g} is for a partly encrypted update, but encryption.fraction = "
            f"{encryption.fraction:g}; choose a fraction between 0 and 1, or set encryption.noise = 0",
        )


def _check_inversion(settings: Settings) -> Iterator[Conflict]:
    inversion = settings.inversion
    if inversion.attack == "none":
        if not (settings.rounds or settings.model.weights or is_plugin(settings.model.name)):
            yield Conflict(
                ("inversion.attack", "model.name", "model.weights"),
                "rounds = 0 with inversion.attack = none leaves nothing to do; raise rounds",
            )
        return
    if settings.activation_attack and settings.mode == "federated":
        yield Conflict(
            (),
            f"inversion.attack = {inversion.attack} is the split server's, and mode = federated has none; "
            "choose ig instead",
        )
    if settings.attacks_updates and settings.is_inference:
        yield Conflict(
            (),
            f"inversion.attack = {inversion.attack} attacks updates, and mode = inference sends none; choose decoder",
        )
    if inversion.images % inversion.batch_size:
        yield Conflict(
            ("inversion.images",),
            f"inversion.images = {inversion.images} is no multiple of inversion.batch_size = {inversion.batch_size}",
        )


def check_machine(settings: Settings) -> Iterator[Conflict]:
    backend, device = settings.encryption.backend, settings.train.device
    if settings.encryption.fraction and backend not in ("auto", *installed_backends()):
        yield Conflict(
            (), f"encryption.backend = {backend}, which is not installed; choose auto, or install it with scripts/setup"
        )
    for key, file in (("model.weights", settings.model.weights), ("attack.weights", settings.attack.weights_file)):
        if file and os.path.isdir(file):
            yield Conflict((), f"{key} = {file} is a folder; name the file of weights in it")
        elif file and not os.path.isfile(file) and not file.startswith(HUB):
            yield Conflict((), f"{key} = {file}, but there is no such file")
    if device.startswith("cuda"):
        from splitrange.compute.gpus import gpu_problem  # imports torch, which only this check needs

        if problem := gpu_problem(int(device.partition(":")[2] or 0)):
            yield Conflict((), f"train.device = {device}, but {problem}; choose auto or cpu")
