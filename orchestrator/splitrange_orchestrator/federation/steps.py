"""Following a round's steps. What a client says of itself is checked, and the split server's word counts first."""

import asyncio
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import grpc

from splitrange.errors import LostError, ProtocolError, RunError
from splitrange_orchestrator.concurrency import OnFault, all_of
from splitrange_protos.v1.client_pb2_grpc import ClientControlStub
from splitrange_protos.v1.round_pb2 import RoundPlan
from splitrange_protos.v1.split_server_pb2 import Dismissal, StepRecord
from splitrange_protos.v1.split_server_pb2_grpc import SplitServerControlStub
from splitrange_services.parties import Role
from splitrange_services.transport.statuses import calling, each_within, late

# For a client that the split server has put out to tell its own side, which has the kind of the fault.
_HEARING_SECONDS = 15
_LARGEST_LOSS = 2.0**128


class Training(NamedTuple):
    batches: list[StepRecord.Batch]
    fetched_bytes: int


class StepMonitor:
    """No call has a deadline of its own, as a round may take any time. Each step has one."""

    def __init__(
        self,
        channels: Mapping[str, grpc.aio.Channel],
        message: RoundPlan,
        deadline: float,
        on_batch: Callable[[], None],
        on_fault: OnFault,
        images: Mapping[str, Sequence[int]],
    ) -> None:
        """Each client of a probe is told its own `images` alone."""
        self._images = images
        self._channels, self._message, self._deadline = channels, message, deadline
        self._on_batch, self._on_fault = on_batch, on_fault
        self._server = SplitServerControlStub(it) if (it := channels.get(Role.SPLIT_SERVER)) else None
        self._limits: dict[str, asyncio.Timeout] = {}
        self._departures: dict[str, str] = {}

    async def follow(self, clients: list[str]) -> Training:
        served, *trainings = await all_of([self._follow_server(), *map(self._follow_client, clients)])
        for name, training in zip(clients, trainings, strict=True):
            if training and name in self._departures:
                await self._on_fault(name, ProtocolError(self._departures[name]))
        parts = list(filter(None, [served, *trainings]))
        return Training([batch for part in parts for batch in part.batches], sum(it.fetched_bytes for it in parts))

    async def _follow_server(self) -> Training | None:
        if not self._server:
            return None
        batches: list[StepRecord.Batch] = []
        with calling(Role.SPLIT_SERVER):
            # Longer than the server itself waits for a client.
            async for record in each_within(
                2 * self._deadline, self._server.FollowRound(self._message.id), "split-server"
            ):
                for batch in record.batches:
                    batches.append(batch)
                    self._on_batch()
                self._departures.update(record.departures)
                self._set_deadline(min(_HEARING_SECONDS, self._deadline), list(record.departures))
        self._set_deadline(self._deadline, [name for name in self._limits if name not in self._departures])
        return Training(batches, 0)

    def _set_deadline(self, seconds: float, names: list[str]) -> None:
        for name in self._limits.keys() & names:
            self._limits[name].reschedule(asyncio.get_running_loop().time() + seconds)

    async def _follow_client(self, name: str) -> Training | None:
        fault: RunError
        try:
            async with asyncio.timeout(None) as self._limits[name]:
                with calling(name):
                    return await self._read_progress(name)
        except TimeoutError:
            fault = LostError(self._departures[name]) if name in self._departures else late(name)
        except RunError as error:
            fault = error
        finally:
            del self._limits[name]
        if self._server:
            with calling(Role.SPLIT_SERVER):
                await self._server.Dismiss(Dismissal(id=self._message.id, client=name), timeout=self._deadline)
        await self._on_fault(name, fault)
        return None

    async def _read_progress(self, name: str) -> Training:
        message = self._message
        if name in self._images:
            (message := copy.deepcopy(message)).probe.images.extend(self._images[name])
        call = ClientControlStub(self._channels[name]).Train(message)
        expected = 1 + (0 if self._server else self._message.steps)
        batches, fetched_bytes, heard = [], 0, 0
        try:
            async for progress in call if self._server else each_within(self._deadline, call, name):
                heard += 1
                if (
                    heard > expected
                    or progress.HasField("loss") != (heard > 1)
                    or not 0 <= progress.loss < _LARGEST_LOSS
                ):
                    raise ProtocolError(f"{name} reported a step that the round does not have, or an impossible loss")
                fetched_bytes += progress.fetched_bytes
                if heard > 1:
                    batches.append(StepRecord.Batch(client=name, loss=progress.loss))
                    self._on_batch()
        finally:
            call.cancel()
        if heard < expected:
            raise ProtocolError(f"{name} stopped before the round's last step")
        return Training(batches, fetched_bytes)
