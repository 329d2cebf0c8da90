"""Getting a run's services ready, finding out which is lost, and replacing it."""

from collections.abc import Callable

from splitrange.errors import LostError, RunError
from splitrange_orchestrator.concurrency import all_of, each_of
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.setups import Briefing
from splitrange_orchestrator.launch.endpoints import Site
from splitrange_orchestrator.units import plain_text
from splitrange_protos.v1.control_pb2 import Configured
from splitrange_services.parties import Role, role_of


class SetbackError(RunError):
    """A party is lost that the run cannot do without, so everyone must go back to the last checkpoint."""


class Crew:
    """`on_moved` hears when a service has a new address."""

    def __init__(self, site: Site, federation: Federation, on_moved: Callable[[], None]) -> None:
        self._site, self._federation, self._on_moved = site, federation, on_moved
        self._servers = [name for name in site.addresses if role_of(name) is not Role.CLIENT]

    async def gather(
        self, brief: Callable[[dict[str, str]], dict[str, Briefing]], dispensable: list[str]
    ) -> tuple[list[Configured], dict[str, str]]:
        """Configures everyone. Also gives the dispensable clients that could not be, with the reason."""
        launcher, missing = self._site.launcher, dict[str, str]()

        async def do_without(name: str, error: RunError) -> None:
            if launcher or name not in dispensable:
                raise error
            missing[name] = plain_text(str(error))

        if launcher:
            await launcher.start_all()
            await all_of(map(self._federation.redial, self._site.addresses))
        self._on_moved()
        if not launcher:
            await each_of({name: self._federation.wait_for(name) for name in self._site.addresses}, None, do_without)
        self._briefings = brief(self._site.addresses)
        present = {name: briefing for name, briefing in self._briefings.items() if name not in missing}
        return await self._federation.configure(present, do_without), missing

    async def start_again(self, client: str) -> None:
        if launcher := self._site.launcher:
            try:
                await launcher.start([client])
            except LostError as error:
                raise SetbackError(str(error)) from error
            await self._federation.redial(client)
            self._on_moved()
        else:
            await self._federation.wait_for(client)
        await self._federation.configure({client: self._briefings[client]})

    async def require(self, attacker: str | None) -> None:
        """Raises `SetbackError` if a server or the attacker is dead, stuck, or has been started anew."""

        async def check(name: str) -> None:
            try:
                await self._federation.check(name)
            except RunError as error:
                blank = f"{name} has been started anew"
                cause = await self.cause_of_death(name) or (str(error) if isinstance(error, LostError) else blank)
                raise SetbackError(cause) from error

        await all_of(map(check, self._servers))
        if attacker:
            await check(attacker)

    async def cause_of_death(self, *names: str) -> str | None:
        return await self._site.launcher.cause_of_death(names) if self._site.launcher else None
