"""A client. The attacker is one too: only the behaviour that it is configured with differs."""

from collections.abc import AsyncIterator

import grpc
import numpy as np
from torch import nn

from splitrange.checkpoint import StateDict, state_of
from splitrange.compute import Compute
from splitrange.data.dataset import Images
from splitrange.defences.activation import defended_half, defended_meta_half, require_shared_state, tamper
from splitrange.defences.client import client_defences
from splitrange.encryption.encoding import Encoding, Update
from splitrange.errors import OutOfTurnError
from splitrange.extraction.attack import ExtractionAttack
from splitrange.models.halves import State, meta_halves, snapshot
from splitrange.seeds import derive_seed
from splitrange.settings.section import is_plugin
from splitrange.training.client import ClientTrainer
from splitrange.training.probe import probe_trainer
from splitrange_protos.v1 import client_pb2_grpc, control_pb2_grpc
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorStub
from splitrange_protos.v1.client_pb2 import PreviewRequest, Progress
from splitrange_protos.v1.control_pb2 import Configured
from splitrange_protos.v1.round_pb2 import Cost, Done, RoundId, RoundKind, RoundPlan
from splitrange_protos.v1.split_server_pb2 import Query
from splitrange_protos.v1.split_server_pb2_grpc import SplitServerStub
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_services.client.behaviours import behaviour_of
from splitrange_services.client.upload import Uploader
from splitrange_services.parties import Role
from splitrange_services.round_plan import has_labels, is_frozen
from splitrange_services.runtime.metrics import EncryptionClock, Metrics
from splitrange_services.runtime.stateful import StatefulService
from splitrange_services.runtime.tuning import release_memory
from splitrange_services.security.access import Context
from splitrange_services.security.certificates import Credentials
from splitrange_services.setups import PUBLIC, ClientSetup
from splitrange_services.transport.activations import to_wire
from splitrange_services.transport.answers import answer_specs, read_answer
from splitrange_services.transport.channels import write_all
from splitrange_services.transport.statuses import calling
from splitrange_services.transport.tensors import (
    TensorSpecs,
    activation_spec,
    image_specs,
    pack,
    receive_answer,
    receive_tensors,
    require_end,
    specs_of,
)
from splitrange_services.worker import Worker

_KEPT_MODEL_BYTES = 2**22


class Client(
    StatefulService[ClientSetup],
    client_pb2_grpc.ClientControlServicer,
    client_pb2_grpc.ClientRefereeServicer,
    control_pb2_grpc.RefereeServicer,
):
    setup_type = ClientSetup

    def __init__(self, credentials: Credentials, work: Worker, metrics: Metrics) -> None:
        super().__init__(credentials, work, metrics)
        self._clock = EncryptionClock(metrics)
        self._reply_seconds = metrics.latency("reply_seconds", "From a query to its reply.")
        self._step_seconds = metrics.latency("step_seconds", "A step of the whole federation, or of a client alone.")
        self._trained: ClientTrainer | None = None

    def register(self, server: grpc.aio.Server) -> None:
        super().register(server)
        client_pb2_grpc.add_ClientControlServicer_to_server(self, server)
        client_pb2_grpc.add_ClientRefereeServicer_to_server(self, server)
        control_pb2_grpc.add_RefereeServicer_to_server(self, server)

    def expected_tensors(self) -> TensorSpecs:
        spec, attack = self.setup.spec, self.setup.attack
        specs = dict(image_specs(spec, self.setup.samples))
        if attack and attack.auxiliary_images:
            specs["auxiliary"] = image_specs(spec, attack.auxiliary_images)["pixels"]
        if attack and attack.public_weights:
            server_half = specs_of(meta_halves(spec).server.state_dict())
            specs |= {PUBLIC + name: server_half[name] for name in attack.public_weights}
        return specs

    async def configure(self, tensors: State) -> Configured:
        if self.setup.split_server:
            self._split_server = SplitServerStub(self.dial(Role.SPLIT_SERVER, self.setup.split_server))
        self._aggregator = AggregatorStub(self.dial(Role.AGGREGATOR, self.setup.aggregator))
        return await self.work(self._build, tensors)

    def _build(self, tensors: State) -> Configured:
        setup = self.setup
        self._shard = Images(tensors["pixels"].numpy(), tensors["labels"].numpy())
        self._compute = compute = Compute.choose(setup.train.device, setup.train.precision)
        self._behaviour, self._knowledge = behaviour_of(setup, self._shard, tensors, compute)
        self._attack = self._behaviour if isinstance(self._behaviour, ExtractionAttack) else None
        self._defences = [] if self._attack else client_defences(setup.defence, setup.spec)
        # In federated mode a client has a model only during its round, so that a hundred of them fit in memory.
        self._lasting_trainer = self._new_trainer(setup.seed) if setup.spec.is_split else None
        half = defended_meta_half(setup.spec, setup.defence)
        self._half_specs, self._encoding = specs_of(half.state_dict()), Encoding(half)
        # But a small one is kept, unless a user's code could leave something in it for the next round.
        is_own = not setup.spec.is_built_in or any(map(is_plugin, setup.defence.client))
        is_kept = not (setup.spec.is_split or is_own) and 4 * self._encoding.values <= _KEPT_MODEL_BYTES
        self._kept_half = self._new_trainer(setup.seed).half if is_kept else None
        self._uploader = Uploader(self._aggregator, setup, self._encoding, self._clock, self.work)
        return Configured(device=str(compute.device), precision=compute.precision)

    def _new_trainer(self, seed: int, half: nn.Module | None = None) -> ClientTrainer:
        spec, compute = self.setup.spec, self._compute
        if self._attack:  # it holds the defences' layers, as every client does, but follows none of their hooks
            half = tamper(defended_half(spec, client_defences(self.setup.defence, spec), compute), spec, compute)
        return ClientTrainer(self._behaviour, self._defences, spec, self.setup.train, compute, seed, half)

    def _trainer_for(self, plan: RoundPlan) -> ClientTrainer:
        setup, seed = self.setup, derive_seed(self.setup.seed, plan.id.round, plan.id.attempt)
        if plan.kind != RoundKind.PROBE:
            return self._lasting_trainer or self._new_trainer(seed, self._kept_half)
        return probe_trainer(
            self._shard.take(np.array(plan.probe.images)),
            setup.statistics,
            self._defences,
            setup.spec,
            setup.train.device,
            seed,
            frozen_batch_norm=plan.probe.frozen_batch_norm,
            defended=plan.probe.defended,
        )

    def state_dict(self) -> StateDict:
        return {
            "behaviour": state_of(self._behaviour),
            "knowledge": self._knowledge and self._knowledge.state_dict(),
            "defences": [state_of(defence) for defence in self._defences],
            "trainer": self._lasting_trainer and self._lasting_trainer.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._behaviour.load_state_dict(state["behaviour"])
        if self._knowledge and state["knowledge"]:
            self._knowledge.load_state_dict(state["knowledge"])
        for defence, saved in zip(self._defences, state["defences"], strict=True):
            defence.load_state_dict(saved)
        if self._lasting_trainer:
            self._lasting_trainer.load_state_dict(state["trainer"])

    async def Train(self, plan: RoundPlan, context: Context) -> AsyncIterator[Progress]:
        self.enter_round(plan)
        self._trained = None
        self._uploader.drop_update()
        averaged_half = await self._fetch_half(plan.id, context)
        yield Progress(fetched_bytes=sum(tensor.nbytes for tensor in averaged_half.values()))
        trainer = await self.work(self._trainer_for, plan)
        frozen, sends_labels = is_frozen(plan.kind) or plan.probe.frozen, has_labels(plan)
        await self.work(
            trainer.begin_round, averaged_half, plan.id.round, plan.lr, frozen=frozen, sends_labels=sends_labels
        )
        if self.setup.spec.is_split:
            await self._exchange(trainer, plan, context)
        else:
            for _ in range(plan.steps):
                with self._step_seconds.time():
                    loss = await self.work(trainer.step_alone)
                yield Progress(loss=loss)
        await self.work(trainer.end_round)
        self._trained = trainer

    async def _exchange(self, trainer: ClientTrainer, plan: RoundPlan, context: Context) -> None:
        def forward(step: int) -> tuple[list[Query], TensorSpecs]:
            activation, labels = trainer.forward()
            tensors, reply_specs = (
                to_wire(activation, spec.wire),
                answer_specs(self.setup.answer, len(labels), spec.classes),
            )
            if has_labels(plan):
                tensors, reply_specs = tensors | {"labels": labels}, {"gradient": activation_spec(activation.shape)}
            return [Query(id=plan.id, step=step, chunk=chunk) for chunk in pack(tensors)], reply_specs

        def learn(reply: State) -> None:
            if has_labels(plan):
                trainer.backward(reply.get("gradient"))
            elif reply:
                trainer.take_answer(read_answer(reply, spec.classes))

        spec, uses_replies = self.setup.spec, self.setup.attack is None or self.setup.attack.options.use_replies
        call = self._split_server.Exchange(timeout=context.time_remaining())
        try:
            with calling(Role.SPLIT_SERVER):
                for step in range(plan.steps):
                    queries, reply_specs = await self.work(forward, step)
                    with self._reply_seconds.time():
                        await write_all(call, queries)
                        reply = await receive_tensors(call, reply_specs, lambda it: it.chunk, may_be_none=True)
                    await self.work(learn, reply if uses_replies else {})
                await call.done_writing()
                await require_end(call)
        finally:
            call.cancel()

    async def _fetch_half(self, round_id: RoundId, context: Context) -> State:
        with calling(Role.AGGREGATOR):
            call = self._aggregator.FetchHalf(round_id, timeout=context.time_remaining())
            return await receive_answer(call, self._half_specs)

    async def Upload(self, round_id: RoundId, context: Context) -> Cost:
        cost = await self._upload_once(self.current_plan(round_id), context)
        await self._rest()
        return cost

    async def _rest(self) -> None:
        if not self.setup.resident:
            await self.work(release_memory)

    async def _upload_once(self, plan: RoundPlan, context: Context) -> Cost:
        trainer, self._trained = self._trained, None
        if trainer is None:
            raise OutOfTurnError("this client has no update to upload")
        cost = await self._uploader.send(await self.work(self._update_of, trainer), plan, context)
        cost.defence_seconds = trainer.defence_seconds
        return cost

    def _update_of(self, trainer: ClientTrainer) -> Update:
        require_shared_state(trainer.half, self._compute)
        return trainer.update(self._encoding)

    async def UploadAgain(self, plan: RoundPlan, context: Context) -> Cost:
        self.current_plan(plan.id)
        return await self._uploader.send_again(plan, context)

    async def DropUpdate(self, round_id: RoundId, context: Context) -> Done:
        self.current_plan(round_id)
        self._uploader.drop_update()
        await self._rest()
        return Done()

    async def Finish(self, round_id: RoundId, context: Context) -> Done:
        self.require_run(round_id)
        if self._attack and self._lasting_trainer:
            await self.work(self._lasting_trainer.finish, await self._fetch_half(round_id, context))
        return Done()

    async def FetchModel(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        self.require_run(round_id)
        surrogate = await self.work(self._attack.surrogate) if self._attack else None
        for chunk in await self.work(lambda: pack({} if surrogate is None else snapshot(surrogate))):
            yield chunk

    async def FetchPreview(self, request: PreviewRequest, context: Context) -> AsyncIterator[TensorChunk]:
        self.require_run(request.id)
        images = await self.work(self._attack.preview, request.rows, request.classes) if self._attack else None
        for chunk in await self.work(pack, {} if images is None else {"images": images.float()}):
            yield chunk
