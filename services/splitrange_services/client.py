"""A client. The attacker is one too: only the behaviour that it is configured with differs."""

import time
from collections.abc import AsyncIterator, Iterator
from pkgutil import resolve_name

import grpc
import torch
from torch import Tensor

from splitrange.catalogue import ATTACKS
from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.data.dataset import Images
from splitrange.encryption.blocks import clear_blocks, encrypt_blocks
from splitrange.encryption.cipher import open_cipher
from splitrange.encryption.encoding import Encoding
from splitrange.errors import OutOfTurnError
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack
from splitrange.models.halves import State, snapshot
from splitrange.seeds import derive_seed
from splitrange.training.behaviour import Behaviour, Honest
from splitrange.training.client import ClientTrainer
from splitrange_protos.v1 import client_pb2_grpc, control_pb2_grpc
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorStub
from splitrange_protos.v1.client_pb2 import PreviewRequest, Trained
from splitrange_protos.v1.control_pb2 import Configured
from splitrange_protos.v1.round_pb2 import Cost, Done, RoundId, RoundPlan
from splitrange_protos.v1.split_server_pb2 import Query
from splitrange_protos.v1.split_server_pb2_grpc import SplitServerStub
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.metrics import EncryptionClock, Metrics
from splitrange_services.parties import Role
from splitrange_services.security.access import Context
from splitrange_services.security.certificates import Credentials
from splitrange_services.service import Service
from splitrange_services.setups import ClientSetup
from splitrange_services.transport.channels import calling, write_all
from splitrange_services.transport.tensors import (
    Form,
    Forms,
    activation_form,
    forms_of,
    pack,
    receive_answer,
    receive_tensors,
    require_end,
)
from splitrange_services.transport.updates import UpdateStream
from splitrange_services.worker import Worker


class Client(
    Service[ClientSetup],
    client_pb2_grpc.ClientControlServicer,
    client_pb2_grpc.ClientRefereeServicer,
    control_pb2_grpc.RefereeServicer,
):
    setup_type = ClientSetup

    def __init__(self, credentials: Credentials, work: Worker, metrics: Metrics) -> None:
        super().__init__(credentials, work, metrics)
        self._clock = EncryptionClock(metrics)
        self._reply_seconds = metrics.latency("reply_seconds", "From a query to its reply.")
        self._trained_from: State | None = None

    def register(self, server: grpc.aio.Server) -> None:
        super().register(server)
        client_pb2_grpc.add_ClientControlServicer_to_server(self, server)
        client_pb2_grpc.add_ClientRefereeServicer_to_server(self, server)
        control_pb2_grpc.add_RefereeServicer_to_server(self, server)

    def expected_tensors(self) -> Forms:
        spec, samples = self.setup.spec, self.setup.samples
        return {
            "pixels": Form((samples, spec.size, spec.size, spec.channels), (torch.uint8,)),
            "labels": Form((samples,), (torch.int64,)),
        }

    async def configure(self, tensors: State) -> Configured:
        self._split_server = SplitServerStub(self.dial(Role.SPLIT_SERVER, self.setup.split_server))
        self._aggregator = AggregatorStub(self.dial(Role.AGGREGATOR, self.setup.aggregator))
        return await self.work(self._build, Images(tensors["pixels"].numpy(), tensors["labels"].numpy()))

    def _build(self, shard: Images) -> Configured:
        setup = self.setup
        compute = Compute.choose(setup.train.device, setup.train.precision)
        batches = BatchStream(shard, setup.statistics, setup.augmentation, compute, derive_seed(setup.seed, "batches"))
        self._attack: ExtractionAttack | None = None
        if setup.attack:
            knowledge = AttackerKnowledge(setup.spec, setup.train, batches if len(shard) else None, compute, setup.seed)
            self._attack = resolve_name(ATTACKS[setup.attack.name])(setup.attack, knowledge)
        behaviour: Behaviour = self._attack or Honest(batches, setup.train.batch_size)
        self._trainer = ClientTrainer(behaviour, setup.spec, setup.train, compute, setup.seed)
        self._encoding = Encoding(self._trainer.half)
        self._reply_forms = {"gradient": activation_form(setup.spec, setup.train.batch_size)}
        return Configured(device=str(compute.device), precision=compute.precision)

    async def Train(self, plan: RoundPlan, context: Context) -> Trained:
        self.enter_round(plan)
        self._trained_from = None
        averaged_half = await self._fetch_half(plan.id, context)
        await self.work(self._trainer.begin_round, averaged_half, plan.lr)
        call = self._split_server.Exchange(timeout=context.time_remaining())
        try:
            with calling(Role.SPLIT_SERVER):
                for step in range(plan.steps):
                    queries = await self.work(self._ask, plan.id, step)
                    with self._reply_seconds.time():
                        await write_all(call, queries)
                        reply = await receive_tensors(call, self._reply_forms, lambda it: it.chunk, may_be_none=True)
                    await self.work(self._trainer.learn, reply.get("gradient"))
                await call.done_writing()
                await require_end(call)
        finally:
            call.cancel()
        self._trained_from = averaged_half
        return Trained(fetched_bytes=sum(tensor.nbytes for tensor in averaged_half.values()))

    def _ask(self, round_id: RoundId, step: int) -> list[Query]:
        activation, labels = self._trainer.ask()
        return [Query(id=round_id, step=step, chunk=it) for it in pack({"activation": activation, "labels": labels})]

    async def _fetch_half(self, round_id: RoundId, context: Context) -> State:
        with calling(Role.AGGREGATOR):
            call = self._aggregator.FetchHalf(round_id, timeout=context.time_remaining())
            return await receive_answer(call, forms_of(self._trainer.half.state_dict()))

    async def Upload(self, round_id: RoundId, context: Context) -> Cost:
        plan, cpu_before = self.current_plan(round_id), time.process_time()
        before, self._trained_from = self._trained_from, None
        if before is None:
            raise OutOfTurnError("this client has no update to upload")
        fingerprint, blocks = await self.work(self._seal_update, plan, before)
        stream = UpdateStream(UpdatePart.Start(id=round_id, key_fingerprint=fingerprint), blocks, self.work)
        with calling(Role.AGGREGATOR):
            call = self._aggregator.Upload(timeout=context.time_remaining())
            await write_all(call, stream)
            await call.done_writing()
            await call
        return Cost(cpu_seconds=time.process_time() - cpu_before, sent_bytes=stream.sent_bytes)

    def _seal_update(self, plan: RoundPlan, before: State) -> tuple[bytes, Iterator[bytes]]:
        update = self._encoding.update(before, snapshot(self._trainer.half))
        if self.setup.backend is None:
            return b"", clear_blocks(update)
        cipher = open_cipher(self.setup.backend, plan.public_key)
        return cipher.fingerprint, self._timed(encrypt_blocks(cipher, self._encoding.encode(update, plan.contributors)))

    def _timed(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        while True:
            with self._clock.timing("encrypt"):
                block = next(blocks, None)
            if block is None:
                return
            yield block

    async def Finish(self, round_id: RoundId, context: Context) -> Done:
        self.require_run(round_id)
        await self.work(self._trainer.finish, await self._fetch_half(round_id, context))
        return Done()

    async def FetchModel(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        self.require_run(round_id)
        surrogate = self._attack.surrogate() if self._attack else None
        for chunk in await self.work(lambda: pack({} if surrogate is None else snapshot(surrogate))):
            yield chunk

    async def FetchPreview(self, request: PreviewRequest, context: Context) -> AsyncIterator[TensorChunk]:
        self.require_run(request.id)
        images: Tensor | None = await self.work(self._attack.preview, request.classes) if self._attack else None
        for chunk in await self.work(pack, {} if images is None else {"images": images}):
            yield chunk
