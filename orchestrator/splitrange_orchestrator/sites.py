"""Where a run's services are. The rounds do not care who started them."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from splitrange.errors import InputError
from splitrange.settings.loading import read_file
from splitrange_services.parties import Role, split_address
from splitrange_services.security.certificates import Credentials


@dataclass
class Site:
    """`lost` is set, with the cause as its result, when a service's process is known to have ended."""

    addresses: dict[str, str]
    credentials: Credentials
    metrics_addresses: dict[str, str] = field(default_factory=dict)
    lost: asyncio.Future[str] | None = None


def read_site(path: Path, parties: list[str]) -> Site:
    """The services that `splitrange serve` has started, as listed in a TOML file."""
    values = read_file(path)
    missing = [key for key in ("credentials", *parties) if not isinstance(values.get(key), str)]
    if missing:
        raise InputError(
            f'{path} lacks {", ".join(missing)}; give each service as NAME = "HOST:PORT", '
            'and the orchestrator\'s certificates as credentials = "FOLDER"'
        )
    for name in parties:
        split_address(values[name])
    credentials = Credentials.load(path.parent / values["credentials"], Role.ORCHESTRATOR)
    return Site({name: values[name] for name in parties}, credentials)
