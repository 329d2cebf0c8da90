"""Keeping the services' leases alive for a run, and letting them go after it."""

import asyncio
from contextlib import suppress

import grpc
from prometheus_client.parser import text_string_to_metric_families

from splitrange_protos.v1.control_pb2 import Renewal
from splitrange_protos.v1.control_pb2_grpc import LeaseStub
from splitrange_protos.v1.round_pb2 import Done
from splitrange_services.parties import Role, role_of
from splitrange_services.runtime.metrics import Metrics

_RENEWAL_SECONDS = 2
_CALL_SECONDS = 10


class Leases:
    """With `relay_to`, each renewal brings back a client's metrics, for networks that keep Prometheus from clients."""

    def __init__(self, channels: dict[str, grpc.aio.Channel], relay_to: Metrics | None) -> None:
        self._channels = channels
        self._relay_to = relay_to

    async def keep(self) -> None:
        await asyncio.gather(*map(self._keep, self._channels))

    async def release(self, seconds: float) -> None:
        """Each service answers after its last scrape. One that is lost or late is not waited for past `seconds`."""
        if self._relay_to:  # for the clients' final figures
            await asyncio.gather(*(self._renew(name, min(seconds, _CALL_SECONDS)) for name in self._channels))
        releases = (LeaseStub(channel).Release(Done(), timeout=seconds) for channel in self._channels.values())
        await asyncio.gather(*releases, return_exceptions=True)

    async def _keep(self, name: str) -> None:
        while True:
            await self._renew(name, _CALL_SECONDS)
            await asyncio.sleep(_RENEWAL_SECONDS)

    async def _renew(self, name: str, seconds: float) -> None:
        """A failure is not this call's to report: the round's own calls name the cause."""
        relay_to = self._relay_to if role_of(name) is Role.CLIENT else None
        families = []
        with suppress(grpc.aio.AioRpcError, ValueError):
            renewal = Renewal(wants_metrics=relay_to is not None)
            renewed = await LeaseStub(self._channels[name]).Renew(renewal, timeout=seconds)
            families = list(text_string_to_metric_families(renewed.metrics.decode()))
        if relay_to:
            relay_to.relayed[name] = families
