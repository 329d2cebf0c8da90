"""Starting a run's services on loopback, and always stopping them."""

import asyncio
import json
import os
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from splitrange.errors import RunError
from splitrange_orchestrator.cores import CoreShare
from splitrange_orchestrator.sites import Site
from splitrange_services.environment import TUNING
from splitrange_services.parties import Role
from splitrange_services.security.certificates import Credentials

_START_SECONDS = 300
_STOP_SECONDS = 10


class Nursery:
    def __init__(self, process: asyncio.subprocess.Process, logs: Path) -> None:
        self._process = process
        self._logs = logs
        self._watching: asyncio.Task[str] | None = None

    async def start_services(self, shares: dict[str, CoreShare], credentials: dict[str, Credentials]) -> Site:
        # The private keys are on disk only until every service has read its own.
        with tempfile.TemporaryDirectory(prefix="splitrange-") as folder:
            keys = Path(folder)
            for name in shares:
                credentials[name].save(keys / name)
            site = Site({}, credentials[Role.ORCHESTRATOR])
            orders = [
                {"name": name, "credentials": str(keys / name), "log": str(self._logs / f"{name}.log"), **it._asdict()}
                for name, it in shares.items()
            ]
            assert self._process.stdin is not None
            self._process.stdin.write(f"{json.dumps(orders)}\n".encode())
            try:
                async with asyncio.timeout(_START_SECONDS):
                    for _ in shares:
                        event = await self._next_event()
                        if "address" not in event:
                            raise RunError(self._cause(event))
                        site.addresses[event["name"]] = event["address"]
                        site.metrics_addresses[event["name"]] = event["metrics_address"]
            except TimeoutError as error:
                raise RunError(f"the services did not start within {_START_SECONDS} s; see {self._logs}") from error
        site.lost = self._watching = asyncio.create_task(self._first_loss())
        return site

    async def stop(self) -> None:
        if self._watching:
            self._watching.cancel()
        assert self._process.stdin is not None
        self._process.stdin.close()
        try:
            # A nursery that is still importing has no services yet, and need not be waited for.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _STOP_SECONDS if self._watching else 0.1)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()

    async def _next_event(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        if line := await self._process.stdout.readline():
            return dict(json.loads(line))
        return {"name": "nursery", "exit_code": None}

    async def _first_loss(self) -> str:
        return self._cause(await self._next_event())

    def _cause(self, event: dict[str, Any]) -> str:
        name, code = event["name"], event["exit_code"]
        log = self._logs / f"{name}.log"
        if code is not None and code < 0:
            hint = " (by a person, or for want of memory)" if -code == signal.SIGKILL else ""
            return f"{name} was killed by {signal.Signals(-code).name}{hint}; its log is {log}"
        if code == 0:
            return f"{name} was told to stop; its log is {log}"
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"{name} ended: {last_words or 'it gave no reason'}; its log is {log}"


@asynccontextmanager
async def open_nursery(logs: Path, *shared_code: str) -> AsyncIterator[Nursery]:
    """The nursery starts importing at once, `shared_code` too, and forks nothing until it is asked to."""
    with (logs / "nursery.log").open("ab") as log:
        process = await asyncio.create_subprocess_exec(
            # -P: a random.py in the user's folder must not stand in for the real one.
            *(sys.executable, "-P", "-m", "splitrange_orchestrator.nursery", *shared_code),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            env=TUNING | os.environ,
            # Ctrl-C then reaches only the orchestrator, which stops the rest in order.
            start_new_session=True,
        )
    nursery = Nursery(process, logs)
    try:
        yield nursery
    finally:
        await nursery.stop()
