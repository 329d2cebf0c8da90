"""Who is who, who trains in which round, and at what learning rate. Only the orchestrator knows the first."""

from dataclasses import dataclass
from fractions import Fraction

from splitrange.seeds import random_stream
from splitrange.settings.schema import Settings
from splitrange_orchestrator.experiment import Experiment
from splitrange_protos.v1.round_pb2 import Probe
from splitrange_services.parties import Role, client_names


def servers_of(settings: Settings) -> list[str]:
    is_needed = {
        Role.SPLIT_SERVER: settings.mode == "split",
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
    thrown_away: bool = False
    probe: Probe | None = None


class Schedule:
    def __init__(self, experiment: Experiment) -> None:
        self._settings, self._counts = experiment.settings, experiment.counts
        self.clients = client_names(self._counts.clients)
        shuffled = [self.clients[i] for i in random_stream(self._settings.seed, "ids").permutation(len(self.clients))]
        self.honest = shuffled[: self._settings.clients.count]
        self.attacker = shuffled[-1] if experiment.has_attack else None
        self.parties = [*servers_of(self._settings), *self.clients]

    def plan(self, number: int) -> Round:
        present = list(self.honest)
        if self.attacker and number >= self._counts.start_round:
            present.append(self.attacker)
        # A ticket each, the attacker's last: the honest clients' draw is then the same with and without it.
        tickets = random_stream(self._settings.seed, "roster", number).random(len(present))
        drawn = {present[index] for index in tickets.argsort()[: self._counts.per_round]}
        # In the order of the ids, so that no place in the roster marks the attacker.
        return Round(number, [name for name in self.clients if name in drawn], self._counts.steps, self._lr(number))

    def _lr(self, number: int) -> float:
        train, done = self._settings.train, Fraction(number - 1, self._settings.rounds or 1)
        return train.lr * train.lr_drop_factor ** sum(done >= Fraction(str(share)) for share in train.lr_drops)
