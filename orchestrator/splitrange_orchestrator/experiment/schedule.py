"""Who is who, who trains in which round, and at what learning rate. Only the orchestrator knows the first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice
from typing import Self

from splitrange.catalogue import ATTACK
from splitrange.seeds import random_stream
from splitrange.settings.plugins import needs_of
from splitrange.settings.schema import Settings
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_protos.v1.round_pb2 import Probe, RoundKind
from splitrange_services.parties import Role, client_names


def servers_of(settings: Settings) -> list[str]:
    is_needed = {
        Role.SPLIT_SERVER: settings.is_split,
        Role.AGGREGATOR: True,
        Role.KEY_SERVICE: settings.encryption.fraction > 0,
    }
    return [str(role) for role in is_needed if is_needed[role]]


@dataclass(frozen=True)
class Round:
    number: int
    roster: list[str]
    steps: int
    lr: float
    attempt: int = 1
    kind: RoundKind.ValueType = RoundKind.TRAINING
    probe: Probe | None = None
    minimum: int = 1
    #: In a probe, the places in each client's shard of the images that it uses.
    images: Mapping[str, Sequence[int]] = field(default_factory=dict)

    @classmethod
    def of_probe(
        cls, settings: Settings, attempt: int, probe: Probe, images: Mapping[str, Sequence[int]], steps: int = 1
    ) -> Self:
        lr = settings.train.first_lr
        return cls(settings.rounds + 1, sorted(images), steps, lr, attempt, RoundKind.PROBE, probe, images=images)


class Schedule:
    def __init__(self, experiment: Experiment) -> None:
        self._settings, self._counts = experiment.settings, experiment.counts
        self._steps = experiment.steps_by_round
        self.clients = client_names(self._counts.clients)
        shuffled = [self.clients[i] for i in random_stream(self._settings.seed, "ids").permutation(len(self.clients))]
        self.honest = shuffled[: self._settings.clients.count]
        self.attacker = shuffled[-1] if experiment.has_attack else None
        self.training_rounds, self.deadline_seconds = self._settings.training_rounds, self._settings.deadline_seconds
        self.parties = [*servers_of(self._settings), *self.clients]
        self.attacked_rounds = self._within_budget() if self.attacker else set()

    def plan(self, number: int) -> Round:
        drawn = self._drawn(number, with_attacker=number in self.attacked_rounds)
        # In the order of the ids, so that no place in the roster marks the attacker.
        roster = [name for name in self.clients if name in drawn]
        training, frozen = self._settings.training_rounds, self._settings.train.frozen_rounds
        steps = self._steps[number - 1] if 0 < number <= len(self._steps) else self._counts.steps
        is_frozen = bool(frozen) and number > training
        done = Fraction(number - 1 - training, frozen) if is_frozen else Fraction(number - 1, training or 1)
        frozen_kind = RoundKind.INFERENCE if self._settings.is_inference else RoundKind.FROZEN
        kind = frozen_kind if is_frozen else RoundKind.TRAINING
        lr = 0 if number <= self._settings.train.idle_rounds else self._lr(done)
        return Round(number, roster, steps, lr, kind=kind, minimum=self._settings.clients.minimum)

    def _within_budget(self) -> set[int]:
        """The last rounds, since a surrogate is scored against the final target."""
        attack, steps = self._settings.attack, self._counts.steps
        needs, rounds = needs_of(ATTACK, attack.name), range(self._counts.start_round, self._settings.rounds + 1)
        most = len(rounds) if needs.queries else 0
        if attack.queries and not self._settings.is_inference:  # where the rounds are cut to the budget
            most = min(most, attack.queries // (steps * self._settings.train.batch_size))
        if needs.steps_option:
            most = min(most, math.ceil(getattr(attack, needs.steps_option) / steps))
        drawn = (number for number in reversed(rounds) if self.attacker in self._drawn(number, with_attacker=True))
        return set(islice(drawn, most))

    def _drawn(self, number: int, *, with_attacker: bool) -> set[str]:
        present = [*self.honest, self.attacker] if self.attacker and with_attacker else self.honest
        # A ticket each, the attacker's last: the honest clients' draw is then the same with and without it.
        tickets = random_stream(self._settings.seed, "roster", number).random(len(present))
        if len(present) > len(self.honest) and self._settings.is_inference:  # a thief asks when it likes
            tickets[-1] = -1
        return {present[index] for index in tickets.argsort()[: self._counts.per_round]}

    def _lr(self, done: Fraction) -> float:
        train = self._settings.train
        return train.first_lr * train.lr_drop_factor ** sum(done >= Fraction(str(share)) for share in train.lr_drops)
