"""The split server: holds the server half, and answers activations with gradients or predictions."""

import copy
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from pkgutil import resolve_name

import grpc
import torch

from splitrange.catalogue import REPLY_DEFENCE, SCHEDULES
from splitrange.checkpoint import StateDict
from splitrange.compute import Compute
from splitrange.defences.reply import ReplyDefence
from splitrange.errors import DivergedError, OutOfTurnError, ProtocolError, RunError
from splitrange.models.halves import State, build_halves, meta_halves, snapshot, wire_format
from splitrange.seeds import derive_seed
from splitrange.settings.plugins import build
from splitrange.training.schedules import SyncTrainer
from splitrange.training.server import ServerConfig, ServerTrainer
from splitrange_protos.v1 import control_pb2_grpc, split_server_pb2_grpc
from splitrange_protos.v1.aggregator_pb2 import InversionPart
from splitrange_protos.v1.control_pb2 import Configured
from splitrange_protos.v1.round_pb2 import Done, RoundId, RoundKind, RoundPlan
from splitrange_protos.v1.split_server_pb2 import DecodingRequest, Dismissal, Query, Reply, StepRecord
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_services.round_plan import has_labels, is_discarded, is_frozen
from splitrange_services.runtime.metrics import Metrics
from splitrange_services.runtime.stateful import StatefulService
from splitrange_services.security.access import Context, caller
from splitrange_services.security.certificates import Credentials
from splitrange_services.setups import SplitServerSetup
from splitrange_services.split_server.attacks import ActivationInversion, Seen
from splitrange_services.split_server.barrier import StepBarrier
from splitrange_services.transport.activations import from_wire, wire_specs
from splitrange_services.transport.answers import write_answer
from splitrange_services.transport.tensors import (
    TensorSpec,
    TensorSpecs,
    pack,
    receive_tensors,
    specs_of,
)
from splitrange_services.worker import Worker

# Far above any that training gives. A finite one much larger would overflow the server half's statistics.
_LARGEST_ACTIVATION = 10**6


class SplitServer(
    StatefulService[SplitServerSetup],
    split_server_pb2_grpc.SplitServerServicer,
    split_server_pb2_grpc.SplitServerControlServicer,
    split_server_pb2_grpc.SplitServerRefereeServicer,
    control_pb2_grpc.RefereeServicer,
):
    setup_type = SplitServerSetup

    def __init__(self, credentials: Credentials, work: Worker, metrics: Metrics) -> None:
        super().__init__(credentials, work, metrics)
        self._barrier: StepBarrier | None = None
        self._replies = metrics.counter("replies", "Replies sent and withheld.", "client", "outcome")
        self._loss = metrics.gauge("loss", "The loss of a client's last batch.", "client")
        self._threshold = metrics.gauge("dispatch_threshold", "Replies below this loss are withheld.")
        self._step_seconds = metrics.latency("step_seconds", "A step of the whole federation, or of a client alone.")

    def register(self, server: grpc.aio.Server) -> None:
        super().register(server)
        split_server_pb2_grpc.add_SplitServerServicer_to_server(self, server)
        split_server_pb2_grpc.add_SplitServerControlServicer_to_server(self, server)
        split_server_pb2_grpc.add_SplitServerRefereeServicer_to_server(self, server)
        control_pb2_grpc.add_RefereeServicer_to_server(self, server)

    def expected_tensors(self) -> TensorSpecs:
        return specs_of(meta_halves(self.setup.spec).server.state_dict())

    async def configure(self, tensors: State) -> Configured:
        if self._barrier:
            self._barrier.close()
        self._barrier = None
        return await self.work(self._build, tensors)

    def _build(self, initial: State) -> Configured:
        setup = self.setup
        compute = Compute.choose(setup.train.device, setup.train.precision)
        half = build_halves(setup.spec).server
        half.load_state_dict(initial)
        defence = build(REPLY_DEFENCE, setup.defence.reply, setup.defence, setup.spec)
        self._config = ServerConfig(defence, setup.sends_replies, setup.train, setup.server, compute, setup.seed)
        self._lasting_trainer: ServerTrainer = resolve_name(SCHEDULES[setup.server.schedule])(half, self._config)
        self._wire = wire_format(setup.spec)
        self._attack = setup.server_attack and ActivationInversion(setup.server_attack, setup.spec, compute, self.work)
        return Configured(device=str(compute.device), precision=compute.precision)

    def state_dict(self) -> StateDict:
        return self._lasting_trainer.state_dict()

    def load_state_dict(self, state: StateDict) -> None:
        self._lasting_trainer.load_state_dict(state)

    async def OpenRound(self, plan: RoundPlan, context: Context) -> Done:
        self.require_run(plan.id)
        batch_size = plan.probe.batch_size or self.setup.train.batch_size
        labels = {"labels": TensorSpec((batch_size,), (torch.int64,))} if has_labels(plan) else {}
        self._query_specs = {**wire_specs(self._wire, batch_size), **labels}
        if self._barrier:
            self._barrier.close()
        trainer = await self.work(self._trainer_for, plan)
        await self.work(trainer.begin_round, plan.roster, plan.lr)
        self._barrier = StepBarrier(plan, trainer, self.work, self.deadline_seconds)
        self.enter_round(plan)
        return Done()

    def _barrier_of(self, round_id: RoundId | None = None) -> StepBarrier:
        self.current_plan(round_id)
        assert self._barrier is not None
        return self._barrier

    def _trainer_for(self, plan: RoundPlan) -> ServerTrainer:
        half, seed = self._lasting_trainer.half, derive_seed(self.setup.seed, plan.id.round)
        # A victim with no reply would have no update to leak, and inference has no replies to withhold.
        undefended = self._config._replace(defence=ReplyDefence(self.setup.defence, self.setup.spec))
        if plan.probe.frozen:
            return ServerTrainer(copy.deepcopy(half).eval(), undefended._replace(sends_replies=False))
        if is_discarded(plan):
            half = copy.deepcopy(half).train(plan.kind != RoundKind.PROBE)
            return SyncTrainer(half, undefended._replace(sends_replies=True))
        if is_frozen(plan.kind):
            return ServerTrainer(half.eval(), (self._config if has_labels(plan) else undefended)._replace(seed=seed))
        return self._lasting_trainer

    async def Exchange(self, queries: AsyncIterator[Query], context: Context) -> AsyncIterator[Reply]:
        client, barrier = caller(context), self._barrier_of()
        barrier.admit(client)
        try:
            for step in range(barrier.plan.steps):
                query = await receive_tensors(queries, self._query_specs, partial(self._chunk_of, step))
                for reply in await self._step(barrier, client, step, query):
                    yield reply
        except RunError as error:
            barrier.dismiss(client, f"{client} was refused: {error}")
            raise
        except Exception as error:
            barrier.crash(error)
            raise
        except BaseException:
            barrier.dismiss(client, f"{client} broke off its stream")
            raise

    async def _step(self, barrier: StepBarrier, client: str, step: int, query: State) -> list[Reply]:
        await barrier.wait_for_turn(client, step)
        plan = self.current_plan(barrier.plan.id)
        replies, batch, seen = await self.work(self._answer, barrier.trainer, client, query)
        barrier.arrive(step, batch)
        if self._attack and plan.kind == RoundKind.PROBE:
            self._attack.keep(step, seen)
        if not is_discarded(plan):
            self._replies.labels(client, "sent").inc(not batch.withheld)
            # Where nobody gets a reply, nobody is singled out, and no alert should say so.
            is_singled_out = batch.withheld if self.setup.sends_replies else batch.refused
            self._replies.labels(client, "withheld").inc(is_singled_out)
            if has_labels(plan):
                self._loss.labels(client).set(batch.loss)
        return replies

    def _chunk_of(self, step: int, query: Query) -> TensorChunk:
        self.current_plan(query.id)
        if query.step != step:
            raise OutOfTurnError(f"the next step is {step}, not {query.step}")
        return query.chunk

    def _answer(self, trainer: ServerTrainer, client: str, query: State) -> tuple[list[Reply], StepRecord.Batch, Seen]:
        activation, labels = from_wire(query, self._wire), query.get("labels")
        if labels is not None and (labels.min() < 0 or labels.max() >= self.setup.spec.classes):
            raise ProtocolError(f"labels must be from 0 to {self.setup.spec.classes - 1}")
        if not activation.abs().max() <= _LARGEST_ACTIVATION:
            raise DivergedError(f"an activation is past ±{_LARGEST_ACTIVATION:,}")
        if labels is None:
            probabilities, loss, admitted = trainer.predict(activation), 0.0, True
            reply, labels = write_answer(self.setup.server.answer, probabilities), probabilities.argmax(1).cpu()
        else:
            gradient, loss, admitted = trainer.forward_backward(client, activation, labels)
            reply = {} if gradient is None else {"gradient": gradient}
        batch = StepRecord.Batch(
            client=client,
            samples=len(labels),
            loss=loss,
            withheld=not reply,
            refused=not admitted,
            query_bytes=sum(it.nbytes for it in query.values()),
            reply_bytes=sum(it.nbytes for it in reply.values()),
        )
        return [Reply(chunk=chunk) for chunk in pack(reply)], batch, Seen(activation, labels)

    async def FollowRound(self, round_id: RoundId, context: Context) -> AsyncIterator[StepRecord]:
        step_began = time.perf_counter()
        async for record in self._barrier_of(round_id).conduct():
            if record.batches:
                self._threshold.set(self._config.defence.threshold)
                began, step_began = step_began, time.perf_counter()
                self._step_seconds.observe(step_began - began)
            yield record

    async def Dismiss(self, dismissal: Dismissal, context: Context) -> Done:
        self._barrier_of(dismissal.id).dismiss(dismissal.client, f"{dismissal.client} was dismissed")
        return Done()

    async def Decode(self, requests: AsyncIterator[DecodingRequest], context: Context) -> AsyncIterator[InversionPart]:
        first = await anext(aiter(requests), DecodingRequest())
        barrier = self._barrier_of(first.id)
        if not self._attack:
            raise OutOfTurnError("this run has no decoder")
        server = None if has_labels(barrier.plan) else barrier.trainer.half
        async with aclosing(await self._attack.decode(first, requests, server)) as parts:
            async for part in parts:
                yield part

    async def FetchModel(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        self.require_run(round_id)
        for chunk in await self.work(lambda: pack(snapshot(self._lasting_trainer.half))):
            yield chunk
