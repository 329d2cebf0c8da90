"""Sharing this machine's cores among the services."""

from typing import NamedTuple

from joblib import cpu_count

from splitrange_services.parties import Role

_HONEST_NICENESS = 5


class CoreShare(NamedTuple):
    threads: int
    niceness: int


def usable_cores() -> int:
    """Within the affinity mask and the cgroup's quota, which torch would overlook."""
    return int(cpu_count())


def share_cores(parties: list[str], attacker: str | None, per_round: int, cores: int) -> dict[str, CoreShare]:
    """Gives a party several threads only where each has a core: oneDNN's threads spin while they wait for each other.

    The attacker is the slowest party and every step waits for it, so it gets half of the cores, and honest
    clients give way to it on the rest.
    """
    attackers = cores // 2 if attacker else 0
    # Among the round's honest clients and the split server.
    each = max(1, (cores - attackers) // (per_round + (not attacker)))
    shares = dict.fromkeys(parties, CoreShare(each, _HONEST_NICENESS if attacker else 0))
    shares |= {name: CoreShare(1, 0) for name in (Role.AGGREGATOR, Role.KEY_SERVICE) if name in shares}
    shares[Role.SPLIT_SERVER] = CoreShare(each, 0)
    if attacker:
        shares[attacker] = CoreShare(max(1, attackers), 0)
    return shares
