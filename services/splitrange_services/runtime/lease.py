"""How a service that was started for one run learns that the run is over, or that its orchestrator is gone."""

import asyncio
import time
from contextlib import suppress

from prometheus_client import generate_latest

from splitrange.errors import RunError
from splitrange_protos.v1.control_pb2 import Renewal, Renewed
from splitrange_protos.v1.control_pb2_grpc import LeaseServicer
from splitrange_protos.v1.round_pb2 import Done
from splitrange_services.runtime.metrics import Metrics
from splitrange_services.runtime.metrics_page import MetricsPage
from splitrange_services.security.access import Context

# Before the first word, the orchestrator may still be waiting for a node or an image.
FIRST_CONTACT_SECONDS = 1800


class Lease(LeaseServicer):
    def __init__(self, metrics: Metrics, page: MetricsPage) -> None:
        self._metrics = metrics
        self._page = page
        self._began = time.monotonic()
        self._renewed_at: float | None = None
        self._released = asyncio.Event()

    async def Renew(self, renewal: Renewal, context: Context) -> Renewed:
        self._renewed_at = time.monotonic()
        return Renewed(metrics=generate_latest(self._metrics) if renewal.wants_metrics else b"")

    async def Release(self, request: Done, context: Context) -> Done:
        self._released.set()
        await self._page.last_scrape()
        return Done()

    async def end(self, seconds: float) -> None:
        """Returns on release, and raises after `seconds` without a renewal; either way after a last scrape."""
        while not self._released.is_set() and time.monotonic() < self._lapses_at(seconds):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._released.wait(), 1)
        await self._page.last_scrape()
        if not self._released.is_set():
            raise RunError("the lease lapsed: the orchestrator has stopped calling, or never called")

    def _lapses_at(self, seconds: float) -> float:
        if self._renewed_at is None:
            return self._began + max(seconds, FIRST_CONTACT_SECONDS)
        return self._renewed_at + seconds
