"""Sharing this machine's cores among the services."""

from typing import NamedTuple

from joblib import cpu_count

from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_services.parties import Role

_HONEST_NICENESS = 5


class CoreShare(NamedTuple):
    threads: int
    niceness: int


def usable_cores() -> int:
    """Within the affinity mask and the cgroup's quota, which torch would overlook."""
    return int(cpu_count())


def share_cores(experiment: Experiment, schedule: Schedule, cores: int) -> dict[str, CoreShare]:
    """Gives a party several threads only where each has a core: oneDNN's threads spin while they wait for each other.

    The attacker is the slowest party and every step waits for it, so it gets half of the cores, and honest
    clients give way to it on the rest.
    """
    attacker = schedule.attacker
    attackers = cores // 2 if attacker else 0
    # Among the round's honest clients and any split server.
    each = max(1, (cores - attackers) // max(1, experiment.counts.per_round - bool(attacker) + experiment.is_split))
    shares = dict.fromkeys(schedule.parties, CoreShare(each, _HONEST_NICENESS if attacker else 0))
    # A curious server attacks while everyone else is idle.
    settings = experiment.settings
    threads = {
        Role.SPLIT_SERVER: cores if settings.activation_attack and not settings.rounds else each,
        Role.AGGREGATOR: cores if settings.attacks_updates else 1,
        Role.KEY_SERVICE: 1,
    }
    shares |= {name: CoreShare(count, 0) for name, count in threads.items() if name in shares}
    if attacker:
        shares[attacker] = CoreShare(max(1, attackers), 0)
    return shares
