"""Noticing that the orchestrator itself has stood still, as under Ctrl-Z or on a laptop that slept."""

import asyncio
import time

_TICK_SECONDS = 0.5
# Well under the time in which a service gives up on its pings.
_LONGEST_SECONDS = 30


class PauseDetector:
    """Calls break off in such a pause, and no client is to blame."""

    def __init__(self, deadline_seconds: float) -> None:
        self._least = _TICK_SECONDS + min(_LONGEST_SECONDS, deadline_seconds / 2)
        self._ticked = time.time()  # the monotonic clock stops while a machine sleeps
        self._has_paused = False
        self._ticking = asyncio.create_task(self._tick())

    @property
    def has_paused(self) -> bool:
        return self._has_paused or time.time() - self._ticked > self._least

    def stop(self) -> None:
        self._ticking.cancel()

    def forget(self) -> None:
        self._has_paused, self._ticked = False, time.time()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._has_paused, self._ticked = self.has_paused, time.time()
