"""Starting a forkserver, ordering children from it, and hearing what becomes of them."""

import asyncio
import json
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from splitrange_orchestrator.launch import forkserver
from splitrange_services.runtime.tuning import TUNING

FORKSERVER = "forkserver"
_STOP_SECONDS = 10

Event = dict[str, Any]


class _Process(NamedTuple):
    pid: int
    orders: IO[bytes]
    events: IO[bytes]
    wait: Callable[[], object]


_forked_ahead: list[_Process] = []


def fork_ahead() -> None:
    """Makes a copy of this process the next forkserver that it opens. Call it before any thread has started."""
    (their_orders, orders), (events, their_events) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        os.setsid()
        os.dup2(their_orders, forkserver.STDIN)
        os.dup2(their_events, forkserver.STDOUT)
        for descriptor in (their_orders, orders, events, their_events):
            os.close(descriptor)
        forkserver.take_orders()
    os.close(their_orders)
    os.close(their_events)
    _forked_ahead.append(_Process(pid, os.fdopen(orders, "wb"), os.fdopen(events, "rb"), lambda: os.waitpid(pid, 0)))


class Forkserver:
    """A ticket names one child, so that the end of one is not taken for its successor's."""

    def __init__(self, logs: Path, shared_code: Sequence[str]) -> None:
        self._logs, self._shared_code = logs, shared_code

    async def open(self) -> None:
        """It starts importing at once, `shared_code` too, and forks nothing until it is asked to."""
        self._process = process = _forked_ahead.pop() if _forked_ahead else self._spawn()
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        try:
            self._orders, _ = await loop.connect_write_pipe(asyncio.Protocol, process.orders)
            self._pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), process.events)
        except asyncio.CancelledError:
            self._kill()
            raise
        self._events: dict[str, Event] = {}
        self._changed = asyncio.Condition()
        self._watching = asyncio.create_task(self._watch(reader))

    def fork(self, name: str, call: str, /, **arguments: object) -> str:
        """Gives the ticket. The child logs to `log_of(name)`, and calls `call` with a function that tells its news."""
        ticket = f"{secrets.token_hex(4)}/{name}"
        order = {"name": name, "ticket": ticket, "log": self.log_of(name), "call": call, "arguments": arguments}
        self._orders.write(f"{json.dumps(order, default=str)}\n".encode())
        return ticket

    def latest(self, ticket: str) -> Event:
        return self._events.get(FORKSERVER) or self._events.get(ticket, {})

    async def wait_for[Found](self, look: Callable[[], Found]) -> Found:
        async with self._changed:
            return await self._changed.wait_for(look)

    def log_of(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    async def stop(self) -> None:
        self._orders.close()
        try:
            # A forkserver that is still importing has no children yet, and need not be waited for.
            await asyncio.wait([self._watching], timeout=_STOP_SECONDS if self._events else 0.1)
        finally:
            self._watching.cancel()
            self._pipe.close()
            self._kill()

    def _kill(self) -> None:
        # By its id too, as one that was forked ahead may have no group of its own yet.
        for kill in (os.killpg, os.kill):
            with suppress(ProcessLookupError, PermissionError):
                kill(self._process.pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            self._process.wait()

    def _spawn(self) -> _Process:
        with self.log_of(FORKSERVER).open("ab") as log:
            process = subprocess.Popen(
                # -P: a random.py in the user's folder must not stand in for the real one.
                [sys.executable, "-P", "-m", forkserver.__name__, *self._shared_code],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=TUNING | os.environ,
                # Ctrl-C then reaches only the orchestrator, which stops the rest in order.
                start_new_session=True,
            )
        assert process.stdin is not None
        assert process.stdout is not None
        return _Process(process.pid, process.stdin, process.stdout, process.wait)

    async def _watch(self, reader: asyncio.StreamReader) -> None:
        while FORKSERVER not in self._events:
            line = await reader.readline()
            event: Event = json.loads(line) if line else {"ticket": FORKSERVER, "exit_code": None}
            async with self._changed:
                self._events[event["ticket"]] = event
                self._changed.notify_all()
