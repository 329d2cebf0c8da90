"""Where a run's services are. The rounds do not care who started them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic import Field, ValidationError

from splitrange.errors import InputError
from splitrange.settings.loading import read_file
from splitrange.settings.section import Section
from splitrange_services.parties import Role, role_of, split_address
from splitrange_services.security.certificates import Credentials


class SupportsRestart(Protocol):
    """What a run needs of whatever has started its services on this machine."""

    async def start_all(self) -> None: ...

    async def start(self, names: Sequence[str]) -> None: ...

    async def cause_of_death(self, names: Sequence[str]) -> str | None: ...


class EndpointOptions(Section):
    start_seconds: float = Field(120, gt=0, le=86_400)
    relay_client_metrics: bool = False
    dashboard: str = ""

    def dashboard_of(self, run: str) -> str:
        return f"{self.dashboard}/d/splitrange?var-run={run}"


@dataclass
class Endpoints:
    """`launcher` starts the services, unless something else does, such as Docker.

    `clients_at_once` is set where the clients share a machine, so that they take turns in federated mode.
    `launch` is set where something starts the orchestrator again, for which the services then wait.
    """

    addresses: dict[str, str]
    credentials: Credentials
    options: EndpointOptions = field(default_factory=EndpointOptions)
    metrics_addresses: dict[str, str] = field(default_factory=dict)
    launcher: SupportsRestart | None = None
    launch: str | None = None
    clients_at_once: int | None = None


def read_endpoints(path: Path, parties: list[str], launch: str | None = None) -> Endpoints:
    """The services that `splitrange serve` has started, as listed in a TOML file."""
    values = read_file(path)
    if missing := [key for key in ("credentials", *parties) if not isinstance(values.get(key), str)]:
        raise InputError(
            f'{path} lacks {", ".join(missing)}; give each service as NAME = "HOST:PORT", '
            'and the orchestrator\'s certificates as credentials = "FOLDER"'
        )
    for name in parties:
        split_address(values[name])
    credentials = Credentials.load(path.parent / values.pop("credentials"), Role.ORCHESTRATOR)
    try:
        options = EndpointOptions.model_validate({key: value for key, value in values.items() if not role_of(key)})
    except ValidationError as invalid:
        raise InputError(*(f"{path}: {error['loc'][0]}: {error['msg']}" for error in invalid.errors())) from invalid
    return Endpoints({name: values[name] for name in parties}, credentials, options, launch=launch)
