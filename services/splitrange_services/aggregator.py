"""The aggregator: adds up encrypted updates, and holds the averaged client half. It never has a secret key."""

import asyncio
import time
from collections.abc import AsyncIterator

import grpc
import torch

from splitrange.encryption.blocks import count_blocks
from splitrange.encryption.cipher import Integers, open_cipher
from splitrange.encryption.encoding import Encoding
from splitrange.encryption.sums import ClearSum, EncryptedSum, require_enough
from splitrange.errors import OutOfTurnError, ProtocolError
from splitrange.models.halves import State, outline
from splitrange_protos.v1 import aggregator_pb2_grpc, control_pb2_grpc
from splitrange_protos.v1.control_pb2 import Configured
from splitrange_protos.v1.key_service_pb2_grpc import KeyServiceStub
from splitrange_protos.v1.round_pb2 import Cost, Done, RoundId, RoundPlan
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.metrics import EncryptionClock, Metrics
from splitrange_services.parties import Role
from splitrange_services.security.access import Context, caller
from splitrange_services.security.certificates import Credentials
from splitrange_services.service import Service
from splitrange_services.setups import AggregatorSetup
from splitrange_services.transport.channels import calling, write_all
from splitrange_services.transport.tensors import Form, Forms, forms_of, pack, receive_answer
from splitrange_services.transport.updates import UpdateStream, receive_blocks, receive_start
from splitrange_services.worker import Worker

# An upload is held whole until its end vouches for it. Taking few at a time bounds memory, whatever the roster.
_UPLOADS_AT_ONCE = 4


class _Collection:
    """One round's uploads."""

    def __init__(self, running_sum: EncryptedSum | ClearSum) -> None:
        self.sum = running_sum
        self.tried: set[str] = set()
        self.contributors: list[str] = []
        self.is_open = True
        self.adding = asyncio.Lock()
        self.cpu_at_first_upload = 0.0


class Aggregator(
    Service[AggregatorSetup],
    aggregator_pb2_grpc.AggregatorServicer,
    aggregator_pb2_grpc.AggregatorControlServicer,
    control_pb2_grpc.RefereeServicer,
):
    setup_type = AggregatorSetup

    def __init__(self, credentials: Credentials, work: Worker, metrics: Metrics) -> None:
        super().__init__(credentials, work, metrics)
        self._upload_slots = asyncio.Semaphore(_UPLOADS_AT_ONCE)
        self._clock = EncryptionClock(metrics)
        self._updates = metrics.counter("updates", "Updates added to a sum.", "client")

    def register(self, server: grpc.aio.Server) -> None:
        super().register(server)
        aggregator_pb2_grpc.add_AggregatorServicer_to_server(self, server)
        aggregator_pb2_grpc.add_AggregatorControlServicer_to_server(self, server)
        control_pb2_grpc.add_RefereeServicer_to_server(self, server)

    def expected_tensors(self) -> Forms:
        return forms_of(outline(self.setup.spec).client.state_dict())

    async def configure(self, tensors: State) -> Configured:
        self._half = tensors
        self._encoding = await self.work(lambda: Encoding(outline(self.setup.spec).client))
        if self.setup.key_service:
            self._key_service = KeyServiceStub(self.dial(Role.KEY_SERVICE, self.setup.key_service))
        return Configured()

    async def OpenRound(self, plan: RoundPlan, context: Context) -> Done:
        self.require_run(plan.id)
        if self.setup.backend:
            cipher = await self.work(open_cipher, self.setup.backend, plan.public_key)
            self._collection = _Collection(EncryptedSum(cipher))
        else:
            self._collection = _Collection(ClearSum(self._encoding, plan.contributors))
        self.enter_round(plan)
        return Done()

    async def FetchHalf(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        self.current_plan(round_id)
        for chunk in await self.work(pack, self._half):
            yield chunk

    async def FetchModel(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        async for chunk in self.FetchHalf(round_id, context):
            yield chunk

    async def Upload(self, parts: AsyncIterator[UpdatePart], context: Context) -> Done:
        client, start = caller(context), await receive_start(parts)
        plan, collection = self.current_plan(start.id), self._collection
        if client not in plan.roster or client in collection.tried:
            raise OutOfTurnError(f"{client} is not in this round's roster, or has had its upload")
        if start.key_fingerprint != collection.sum.key_fingerprint:
            raise ProtocolError("the update is not under this round's key")
        if not collection.tried:
            collection.cpu_at_first_upload = time.process_time()
        collection.tried.add(client)
        async with self._upload_slots:
            blocks = await receive_blocks(parts, count_blocks(self._encoding.values))
            async with collection.adding:
                if not collection.is_open:
                    raise OutOfTurnError("this round's sum is closed")
                with self._clock.timing("add"):
                    await self.work(collection.sum.add, blocks)
                collection.contributors.append(client)
        self._updates.labels(client).inc()
        return Done()

    async def CloseRound(self, round_id: RoundId, context: Context) -> Cost:
        self.current_plan(round_id)
        collection = self._collection
        async with collection.adding:
            if not collection.is_open:
                raise OutOfTurnError("this round's sum is closed")
            require_enough(len(collection.contributors), self.setup.minimum)
            collection.is_open = False
        if isinstance(collection.sum, ClearSum):
            total, sent_bytes = collection.sum.total, 0
        else:
            start = UpdatePart.Start(
                id=round_id, key_fingerprint=collection.sum.key_fingerprint, contributors=collection.contributors
            )
            stream = UpdateStream(start, collection.sum.blocks(), self.work)
            total, sent_bytes = await self._have_decrypted(stream, context.time_remaining()), stream.sent_bytes
        self._half = await self.work(self._encoding.apply_average, self._half, total, len(collection.contributors))
        return Cost(cpu_seconds=time.process_time() - collection.cpu_at_first_upload, sent_bytes=sent_bytes)

    async def _have_decrypted(self, stream: UpdateStream, seconds: float) -> Integers:
        with calling(Role.KEY_SERVICE):
            call = self._key_service.Decrypt(timeout=seconds)
            await write_all(call, stream)
            await call.done_writing()
            answer = await receive_answer(call, {"total": Form((self._encoding.values,), (torch.int64,))})
        return answer["total"].numpy()
