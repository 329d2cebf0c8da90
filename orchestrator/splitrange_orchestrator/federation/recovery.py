"""Getting a run's services ready, finding out which is lost, and replacing it."""

from collections.abc import Callable

from splitrange.errors import LostError, RunError
from splitrange_orchestrator.concurrency import all_of, each_of
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.setups import PartySetup
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_orchestrator.units import plain_text
from splitrange_protos.v1.control_pb2 import Configured
from splitrange_services.parties import Role, role_of


class RollbackError(RunError):
    """A party is lost that the run cannot do without, so everyone must go back to the last checkpoint."""


class Recovery:
    """`on_moved` hears when a service has a new address."""

    def __init__(self, endpoints: Endpoints, federation: Federation, on_moved: Callable[[], None]) -> None:
        self._endpoints, self._federation, self._on_moved = endpoints, federation, on_moved
        self._servers = [name for name in endpoints.addresses if role_of(name) is not Role.CLIENT]

    async def configure_all(
        self, build_setups: Callable[[dict[str, str]], dict[str, PartySetup]], dispensable: list[str]
    ) -> tuple[list[Configured], dict[str, str]]:
        """Configures everyone. Also gives the dispensable clients that could not be, with the reason."""
        launcher, missing = self._endpoints.launcher, dict[str, str]()

        async def do_without(name: str, error: RunError) -> None:
            if launcher or name not in dispensable:
                raise error
            missing[name] = plain_text(str(error))

        if launcher:
            await launcher.start_all()
            await all_of(map(self._federation.redial, self._endpoints.addresses))
        self._on_moved()
        if not launcher:
            await each_of(
                {name: self._federation.wait_for(name) for name in self._endpoints.addresses}, None, do_without
            )
        self._setups = build_setups(self._endpoints.addresses)
        present = {name: party_setup for name, party_setup in self._setups.items() if name not in missing}
        return await self._federation.configure(present, do_without), missing

    async def start_again(self, client: str) -> None:
        if launcher := self._endpoints.launcher:
            try:
                await launcher.start([client])
            except LostError as error:
                raise RollbackError(str(error)) from error
            await self._federation.redial(client)
            self._on_moved()
        else:
            await self._federation.wait_for(client)
        await self._federation.configure({client: self._setups[client]})

    async def check_alive(self, attacker: str | None) -> None:
        """Raises `RollbackError` if a server or the attacker is dead, stuck, or has been started anew."""

        async def check(name: str) -> None:
            try:
                await self._federation.check(name)
            except RunError as error:
                blank = f"{name} has been started anew"
                cause = await self.cause_of_death(name) or (str(error) if isinstance(error, LostError) else blank)
                raise RollbackError(cause) from error

        await all_of(map(check, self._servers))
        if attacker:
            await check(attacker)

    async def cause_of_death(self, *names: str) -> str | None:
        return await self._endpoints.launcher.cause_of_death(names) if self._endpoints.launcher else None
