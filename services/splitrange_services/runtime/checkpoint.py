"""A service's part in a checkpoint."""

from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

from splitrange.keeping.describing import UnsavableError
from splitrange.keeping.keeper import Keeper
from splitrange_protos.v1.control_pb2 import StatePart
from splitrange_protos.v1.control_pb2_grpc import KeepingServicer
from splitrange_protos.v1.round_pb2 import Done, RoundId
from splitrange_services.runtime.tuning import release_memory
from splitrange_services.security.access import Context
from splitrange_services.transport.tensors import CHUNK_BYTES

if TYPE_CHECKING:
    from splitrange_services.runtime.service import Service


class Keeping(KeepingServicer):
    """`names` are the service's attributes that carry over from round to round."""

    def __init__(self, service: Service[Any], names: Sequence[str]) -> None:
        self._service = service
        self._names = names

    def begin_run(self) -> None:
        self._keeper = Keeper(self._roots())

    async def FetchState(self, round_id: RoundId, context: Context) -> AsyncIterator[StatePart]:
        self._service.require_run(round_id)
        try:
            saved = await self._service.work(self._keeper.save, self._roots())
        except UnsavableError as error:
            yield StatePart(refusal=str(error))
            return
        for start in range(0, len(saved), CHUNK_BYTES):
            yield StatePart(data=saved[start : start + CHUNK_BYTES])
        del saved
        await self._service.work(release_memory)

    async def RestoreState(self, parts: AsyncIterator[StatePart], context: Context) -> Done:
        self._service.require_run((await anext(aiter(parts), StatePart())).id)
        roots = await self._service.work(self._keeper.restore, b"".join([part.data async for part in parts]))
        vars(self._service).update(roots)
        await self._service.work(release_memory)
        return Done()

    def _roots(self) -> dict[str, object]:
        return {name: getattr(self._service, name) for name in self._names}
