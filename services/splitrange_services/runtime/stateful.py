"""A service's part in a checkpoint."""

from abc import abstractmethod
from collections.abc import AsyncIterator

import grpc

from splitrange.checkpoint import StateDict, from_bytes, to_bytes
from splitrange.errors import UnsavableError
from splitrange.settings.section import Section
from splitrange_protos.v1.control_pb2 import StatePart
from splitrange_protos.v1.control_pb2_grpc import KeepingServicer, add_KeepingServicer_to_server
from splitrange_protos.v1.round_pb2 import Done, RoundId
from splitrange_services.runtime.service import Service
from splitrange_services.runtime.tuning import release_memory
from splitrange_services.security.access import Context
from splitrange_services.transport.tensors import CHUNK_BYTES


class StatefulService[Setup: Section](Service[Setup], KeepingServicer):
    def register(self, server: grpc.aio.Server) -> None:
        super().register(server)
        add_KeepingServicer_to_server(self, server)

    @abstractmethod
    def state_dict(self) -> StateDict:
        """What carries over from round to round. Its keys are a stored format, which later releases must read."""

    @abstractmethod
    def load_state_dict(self, state: StateDict) -> None: ...

    async def FetchState(self, round_id: RoundId, context: Context) -> AsyncIterator[StatePart]:
        self.require_run(round_id)
        try:
            saved = await self.work(lambda: to_bytes(self.state_dict()))
        except UnsavableError as error:
            yield StatePart(refusal=str(error))
            return
        for start in range(0, len(saved), CHUNK_BYTES):
            yield StatePart(data=saved[start : start + CHUNK_BYTES])
        del saved
        await self.work(release_memory)

    async def RestoreState(self, parts: AsyncIterator[StatePart], context: Context) -> Done:
        self.require_run((await anext(aiter(parts), StatePart())).id)
        await self.work(self._restore, b"".join([part.data async for part in parts]))
        await self.work(release_memory)
        return Done()

    def _restore(self, saved: bytes) -> None:
        self.load_state_dict(from_bytes(saved))
