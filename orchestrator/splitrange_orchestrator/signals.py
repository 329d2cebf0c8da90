"""Stopping in order when the user says so."""

import asyncio
import signal
from collections.abc import Coroutine
from types import FrameType
from typing import Any, Self

from splitrange.errors import Interrupted


class StopSignals:
    """While it is entered, a signal only cancels the work in `run`, even work that has yet to start.

    So whatever is written before and after that work is written whole.
    """

    def __init__(self) -> None:
        self._received: signal.Signals | None = None
        self._task: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        has_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        numbers = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (not has_nohup)]
        self._earlier = {number: signal.signal(number, self._receive) for number in numbers}
        return self

    def __exit__(self, *error: object) -> None:
        # After a signal the process is on its way out, and a second Ctrl-C must not cut that short.
        for number, handler in () if self._received else self._earlier.items():
            signal.signal(number, handler)

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """Raises `Interrupted` once the work has cleaned up, unless it got to its end."""
        try:
            asyncio.run(self._watch(work))
        except BaseException as error:
            if self._received:
                raise Interrupted(self._received) from error.__cause__
            raise

    async def _watch(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(work)
        if self._received:
            self._task.cancel()
        await self._task

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._received is None:
            self._received = signal.Signals(number)
            if self._task and not self._task.done():
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)
