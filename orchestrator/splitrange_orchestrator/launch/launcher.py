"""Starting a run's services on loopback, starting them again, and always stopping them."""

import asyncio
import json
import os
import secrets
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from splitrange.errors import LostError
from splitrange_orchestrator.launch.cores import CoreShare
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_services.parties import Role
from splitrange_services.runtime.tuning import TUNING
from splitrange_services.security.certificates import Credentials

_START_SECONDS = 300
_STOP_SECONDS = 10
# A broken call can be noticed a moment before the death that caused it.
_CAUSE_SECONDS = 0.2
_FORKSERVER = "forkserver"

Event = dict[str, Any]


class Launcher:
    """A ticket names one process of a service, so that the end of one is not taken for its successor's."""

    def __init__(self, logs: Path, shared_code: Sequence[str]) -> None:
        self._logs, self._shared_code = logs, shared_code

    async def open(self) -> None:
        with (self._logs / f"{_FORKSERVER}.log").open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                # -P: a random.py in the user's folder must not stand in for the real one.
                *(sys.executable, "-P", "-m", "splitrange_orchestrator.launch.forkserver", *self._shared_code),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                env=TUNING | os.environ,
                # Ctrl-C then reaches only the orchestrator, which stops the rest in order.
                start_new_session=True,
            )
        self._tickets: dict[str, str] = {}
        self._events: dict[str, Event] = {}
        self._changed = asyncio.Condition()
        self._watching = asyncio.create_task(self._watch())

    def endpoints_of(self, shares: dict[str, CoreShare], credentials: dict[str, Credentials]) -> Endpoints:
        """Its services listen once `start_all` has returned."""
        self._shares, self._credentials = shares, credentials
        self._endpoints = Endpoints(dict.fromkeys(shares, ""), credentials[Role.ORCHESTRATOR], launcher=self)
        return self._endpoints

    async def start_all(self) -> None:
        """From a new forkserver after the first time, since that may be what was lost."""
        if self._tickets:
            await self.stop()
            await self.open()
        await self.start(list(self._shares))

    async def start(self, names: Sequence[str]) -> None:
        assert self._process.stdin is not None
        for name in names:
            # Through the pipe, so that no kill can leave a private key on disk.
            files = [it.decode() for it in self._credentials[name].files().values()]
            self._tickets[name] = ticket = f"{secrets.token_hex(4)}/{name}"
            order = {"name": name, "ticket": ticket, "credentials": files, "log": str(self._log(name))}
            self._process.stdin.write(f"{json.dumps(order | self._shares[name]._asdict())}\n".encode())
        try:
            async with asyncio.timeout(_START_SECONDS), self._changed:
                await self._changed.wait_for(lambda: all(map(self._latest, names)))
        except TimeoutError as error:
            raise LostError(f"the services did not start within {_START_SECONDS} s; see {self._logs}") from error
        for name in names:
            if cause := self._cause(name):
                raise LostError(cause)
            self._endpoints.addresses[name] = self._latest(name)["address"]
            self._endpoints.metrics_addresses[name] = self._latest(name)["metrics_address"]

    async def cause_of_death(self, names: Sequence[str]) -> str | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CAUSE_SECONDS), self._changed:
                return await self._changed.wait_for(lambda: next(filter(None, map(self._cause, names)), None))
        return None

    async def stop(self) -> None:
        self._watching.cancel()
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            # A forkserver that is still importing has no services yet, and need not be waited for.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _STOP_SECONDS if self._events else 0.1)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()

    async def _watch(self) -> None:
        assert self._process.stdout is not None
        while _FORKSERVER not in self._events:
            line = await self._process.stdout.readline()
            event: Event = json.loads(line) if line else {"ticket": _FORKSERVER, "exit_code": None}
            async with self._changed:
                self._events[event["ticket"]] = event
                self._changed.notify_all()

    def _latest(self, name: str) -> Event:
        return self._events.get(_FORKSERVER) or self._events.get(self._tickets[name], {})

    def _log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def _cause(self, name: str) -> str | None:
        if "exit_code" not in (event := self._latest(name)):
            return None
        name, code = _FORKSERVER if event["ticket"] == _FORKSERVER else name, event["exit_code"]
        if code is not None and code < 0:
            hint = " (by a person, or for want of memory)" if -code == signal.SIGKILL else ""
            return f"{name} was killed by {signal.Signals(-code).name}{hint}; its log is logs/{name}.log"
        if code == 0:
            return f"{name} was told to stop; its log is logs/{name}.log"
        last_words = self._log(name).read_text(errors="replace").strip().rpartition("\n")[2]
        last_words = "" if last_words.startswith("{") else last_words  # an ordinary line of its log
        return f"{name} ended: {last_words or 'it gave no reason'}; its log is logs/{name}.log"


@asynccontextmanager
async def open_launcher(logs: Path, *shared_code: str) -> AsyncIterator[Launcher]:
    """The forkserver starts importing at once, `shared_code` too, and forks nothing until it is asked to."""
    launcher = Launcher(logs, shared_code)
    await launcher.open()
    try:
        yield launcher
    finally:
        await launcher.stop()
