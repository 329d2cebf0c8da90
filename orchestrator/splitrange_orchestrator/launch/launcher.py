"""Starting a run's services on loopback, starting them again, and always stopping them."""

import asyncio
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from splitrange.errors import LostError
from splitrange_orchestrator.launch.cores import CoreShare
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_orchestrator.launch.forking import FORKSERVER, Event, Forkserver
from splitrange_services.parties import Role
from splitrange_services.security.certificates import Credentials

_START_SECONDS = 300
# A broken call can be noticed a moment before the death that caused it.
_CAUSE_SECONDS = 0.2
_SERVICE = "splitrange_orchestrator.launch.forkserver:run_service"


class Launcher:
    def __init__(self, forkserver: Forkserver, logs: Path) -> None:
        self._forkserver, self._logs = forkserver, logs
        self._tickets: dict[str, str] = {}

    def endpoints_of(self, shares: dict[str, CoreShare], credentials: dict[str, Credentials]) -> Endpoints:
        """Its services listen once `start_all` has returned."""
        self._shares, self._credentials = shares, credentials
        self._endpoints = Endpoints(dict.fromkeys(shares, ""), credentials[Role.ORCHESTRATOR], launcher=self)
        return self._endpoints

    async def start_all(self) -> None:
        """From a new forkserver after the first time, since that may be what was lost."""
        if self._tickets:
            await self._forkserver.stop()
            await self._forkserver.open()
        await self.start(list(self._shares))

    async def start(self, names: Sequence[str]) -> None:
        for name in names:
            # Through the pipe, so that no kill can leave a private key on disk.
            files = [it.decode() for it in self._credentials[name].files().values()]
            share = self._shares[name]._asdict()
            self._tickets[name] = self._forkserver.fork(name, _SERVICE, name=name, credentials=files, **share)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await self._forkserver.wait_for(lambda: all(map(self._latest, names)))
        except TimeoutError as error:
            raise LostError(f"the services did not start within {_START_SECONDS} s; see {self._logs}") from error
        for name in names:
            if cause := self._cause(name):
                raise LostError(cause)
            self._endpoints.addresses[name] = self._latest(name)["address"]
            self._endpoints.metrics_addresses[name] = self._latest(name)["metrics_address"]

    async def cause_of_death(self, names: Sequence[str]) -> str | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CAUSE_SECONDS):
                return await self._forkserver.wait_for(lambda: next(filter(None, map(self._cause, names)), None))
        return None

    def _latest(self, name: str) -> Event:
        return self._forkserver.latest(self._tickets[name])

    def _cause(self, name: str) -> str | None:
        if "exit_code" not in (event := self._latest(name)):
            return None
        name, code = FORKSERVER if event["ticket"] == FORKSERVER else name, event["exit_code"]
        if code is not None and code < 0:
            hint = " (by a person, or for want of memory)" if -code == signal.SIGKILL else ""
            return f"{name} was killed by {signal.Signals(-code).name}{hint}; its log is logs/{name}.log"
        if code == 0:
            return f"{name} was told to stop; its log is logs/{name}.log"
        last_words = self._forkserver.log_of(name).read_text(errors="replace").strip().rpartition("\n")[2]
        last_words = "" if last_words.startswith("{") else last_words  # an ordinary line of its log
        return f"{name} ended: {last_words or 'it gave no reason'}; its log is logs/{name}.log"


@asynccontextmanager
async def open_launcher(logs: Path, *shared_code: str) -> AsyncIterator[Launcher]:
    forkserver = Forkserver(logs, shared_code)
    await forkserver.open()
    try:
        yield Launcher(forkserver, logs)
    finally:
        await forkserver.stop()
