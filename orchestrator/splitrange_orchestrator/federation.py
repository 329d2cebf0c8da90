"""The orchestrator's calls to the services."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import grpc
import torch
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from splitrange.data.dataset import Images
from splitrange.errors import RunError
from splitrange.keeping.describing import UnsavableError
from splitrange.models.halves import State
from splitrange_orchestrator.briefing import Briefing
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.schedule import Round
from splitrange_orchestrator.sites import Site
from splitrange_protos.v1.aggregator_pb2 import InversionPart, InversionRequest
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorControlStub, AggregatorRefereeStub
from splitrange_protos.v1.client_pb2 import PreviewRequest
from splitrange_protos.v1.client_pb2_grpc import ClientControlStub, ClientRefereeStub
from splitrange_protos.v1.control_pb2 import Configuration, Configured, StatePart
from splitrange_protos.v1.control_pb2_grpc import ControlStub, KeepingStub, RefereeStub
from splitrange_protos.v1.key_service_pb2_grpc import KeyServiceControlStub
from splitrange_protos.v1.round_pb2 import Cost, Probe, RoundId, RoundPlan
from splitrange_protos.v1.split_server_pb2 import DecodingRequest, StepRecord
from splitrange_protos.v1.split_server_pb2_grpc import SplitServerControlStub, SplitServerRefereeStub
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_services.parties import Role
from splitrange_services.transport.channels import calling, dial, write_all
from splitrange_services.transport.tensors import Forms, pack, receive_answer

if TYPE_CHECKING:
    from splitrange_protos.v1.client_pb2_grpc import ClientControlAsyncStub
    from splitrange_protos.v1.split_server_pb2_grpc import SplitServerControlAsyncStub

Answer = TypeVar("Answer")

_LARGEST_STATE = 2**36


class Training(NamedTuple):
    batches: list[StepRecord.Batch]
    fetched_bytes: int


class Federation:
    def __init__(self, run: str, site: Site, deadline_seconds: float) -> None:
        self._run = run
        self._site = site
        self._deadline = deadline_seconds
        self.channels = {name: dial(name, address, site.credentials) for name, address in site.addresses.items()}
        self.stateful_parties = [name for name in site.addresses if name != Role.KEY_SERVICE]
        self._is_restored = False
        self._aggregator = AggregatorControlStub(self.channels[Role.AGGREGATOR])
        split, keys = self.channels.get(Role.SPLIT_SERVER), self.channels.get(Role.KEY_SERVICE)
        self._split_server = SplitServerControlStub(split) if split else None
        self._key_service = KeyServiceControlStub(keys) if keys else None

    async def aclose(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self.channels.values()))

    def round_id(self, number: int, attempt: int = 1) -> RoundId:
        return RoundId(run=self._run, round=number, attempt=attempt)

    async def configure(self, briefings: dict[str, Briefing]) -> list[Configured]:
        await all_of(self._wait_until_healthy(name) for name in briefings)
        return await all_of(self._configure(name, briefing) for name, briefing in briefings.items())

    async def open_round(self, plan: Round) -> RoundPlan:
        """Opens the round at the servers, and returns what its clients are told."""
        self._is_restored = False
        round_id, size = self.round_id(plan.number, plan.attempt), len(plan.roster)
        # The servers do not learn which images a probe uses.
        probe = plan.probe and Probe(batch_size=plan.probe.batch_size, defended=plan.probe.defended)

        def told(probe: Probe | None, **fields: Any) -> RoundPlan:
            fields |= {"thrown_away": plan.thrown_away, "frozen": plan.frozen}
            return RoundPlan(id=round_id, lr=plan.lr, probe=probe, **fields)

        key = b""
        if self._key_service:
            opening = RoundPlan(id=round_id, roster=plan.roster)
            key = (await self._call(Role.KEY_SERVICE, self._key_service.OpenRound, opening)).key
        summing = told(probe, roster=plan.roster, public_key=key, contributors=size)
        await self._call(Role.AGGREGATOR, self._aggregator.OpenRound, summing)
        if self._split_server:
            stepping = told(probe, roster=plan.roster, steps=plan.steps)
            await self._call(Role.SPLIT_SERVER, self._split_server.OpenRound, stepping)
        return told(plan.probe, steps=plan.steps, public_key=key, contributors=size)

    def shifts(self, roster: list[str]) -> list[list[str]]:
        """The clients that train at the same time. With a split server that is everyone: they step together."""
        size = len(roster) if self._split_server else self._site.clients_at_once or len(roster)
        return [roster[start : start + size] for start in range(0, len(roster), size)]

    async def train(self, told: RoundPlan, clients: list[str], on_batch: Callable[[], None]) -> Training:
        async def follow(split_server: "SplitServerControlAsyncStub") -> Training:
            batches: list[StepRecord.Batch] = []
            with calling(Role.SPLIT_SERVER):
                async for record in split_server.FollowRound(told.id, timeout=self._deadline):
                    for batch in record.batches:
                        batches.append(batch)
                        on_batch()
            return Training(batches, 0)

        async def train(name: str) -> Training:
            batches, fetched_bytes = [], 0
            with calling(name):
                async for progress in self._client(name).Train(told, timeout=self._deadline):
                    fetched_bytes += progress.fetched_bytes
                    if progress.HasField("loss"):
                        batches.append(StepRecord.Batch(client=name, loss=progress.loss))
                        on_batch()
            return Training(batches, fetched_bytes)

        parts = await all_of([*([follow(self._split_server)] if self._split_server else []), *map(train, clients)])
        return Training([batch for part in parts for batch in part.batches], sum(it.fetched_bytes for it in parts))

    async def upload(self, told: RoundPlan, clients: list[str]) -> list[Cost]:
        return await all_of(self._call(name, self._client(name).Upload, told.id) for name in clients)

    async def narrow_roster(self, told: RoundPlan, roster: list[str]) -> None:
        """Opens the round's sum anew, which drops any upload that came early, and refuses the others' from now on."""
        plan = RoundPlan(id=told.id, roster=roster, public_key=told.public_key, contributors=told.contributors)
        await self._call(Role.AGGREGATOR, self._aggregator.OpenRound, plan)

    async def close_round(self, told: RoundPlan, *, has_sum: bool = True) -> list[Cost]:
        """Without a sum, as in a probe, the key is forgotten unused."""
        costs = []
        if has_sum and not told.HasField("probe"):
            costs.append(await self._call(Role.AGGREGATOR, self._aggregator.CloseRound, told.id))
        if self._key_service:
            costs.append(await self._call(Role.KEY_SERVICE, self._key_service.CloseRound, told.id))
        return costs

    async def invert(self, request: InversionRequest, forms: Forms, on_progress: Callable[[float], None]) -> State:
        call = AggregatorRefereeStub(self.channels[Role.AGGREGATOR]).Invert(request, timeout=self._deadline)
        with calling(Role.AGGREGATOR):
            return await _follow_attack(call, forms, on_progress)

    async def decode(
        self, round_id: RoundId, client_half: State, proxy: Images, forms: Forms, on_progress: Callable[[float], None]
    ) -> State:
        cargo = {f"half.{name}": it for name, it in client_half.items()}
        chunks = pack({**cargo, "pixels": proxy, "labels": torch.from_numpy(proxy.labels)})
        with calling(Role.SPLIT_SERVER):
            call = SplitServerRefereeStub(self.channels[Role.SPLIT_SERVER]).Decode(timeout=self._deadline)
            first = DecodingRequest(id=round_id, proxy_images=len(proxy))
            await write_all(call, chain([first], (DecodingRequest(chunk=chunk) for chunk in chunks)))
            await call.done_writing()
            return await _follow_attack(call, forms, on_progress)

    async def finish(self, clients: list[str], last: Round) -> None:
        if self._is_restored:  # the aggregator hands out its half only within a round
            await self.close_round(await self.open_round(last), has_sum=False)
        await all_of(self._call(name, self._client(name).Finish, self.round_id(last.number)) for name in clients)

    async def fetch_model(self, name: str, number: int, forms: Forms) -> State:
        """Empty if the party has no model to show."""
        with calling(name):
            call = RefereeStub(self.channels[name]).FetchModel(self.round_id(number), timeout=self._deadline)
            return await receive_answer(call, forms, may_be_none=True)

    async def fetch_preview(self, name: str, number: int, rows: int, classes: int, forms: Forms) -> State:
        with calling(name):
            request = PreviewRequest(id=self.round_id(number), rows=rows, classes=classes)
            call = ClientRefereeStub(self.channels[name]).FetchPreview(request, timeout=self._deadline)
            return await receive_answer(call, forms, may_be_none=True)

    async def fetch_state(self, name: str) -> AsyncIterator[bytes]:
        size = 0
        with calling(name):
            async for part in KeepingStub(self.channels[name]).FetchState(self.round_id(0), timeout=self._deadline):
                if part.refusal or (size := size + len(part.data)) > _LARGEST_STATE:
                    raise UnsavableError(f"in {name}, {part.refusal or 'the state is over 64 GiB'}")
                yield part.data

    async def restore_state(self, name: str, pieces: Iterable[bytes]) -> None:
        self._is_restored = True
        with calling(name):
            call = KeepingStub(self.channels[name]).RestoreState(timeout=self._deadline)
            await write_all(call, chain([StatePart(id=self.round_id(0))], (StatePart(data=it) for it in pieces)))
            await call.done_writing()
            await call

    def _client(self, name: str) -> "ClientControlAsyncStub":
        return ClientControlStub(self.channels[name])

    async def _call(self, name: str, method: "grpc.aio.UnaryUnaryMultiCallable[Any, Answer]", request: Any) -> Answer:
        with calling(name):
            return await method(request, timeout=self._deadline)

    async def _wait_until_healthy(self, name: str) -> None:
        seconds = self._site.options.start_seconds
        try:
            check = HealthStub(self.channels[name]).Check  # type: ignore[attr-defined]  # its stubs omit it
            await check(HealthCheckRequest(), timeout=seconds, wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            raise RunError(
                f"{name} did not answer at {self._site.addresses[name]} within {seconds:g} s; "
                "check that it is running there, with its own folder of this run's certificates"
            ) from error

    async def _configure(self, name: str, briefing: Briefing) -> Configured:
        first = Configuration(run=self._run, setup=briefing.setup.model_dump_json())
        with calling(name):
            call = ControlStub(self.channels[name]).Configure(timeout=self._deadline)
            await write_all(call, chain([first], (Configuration(chunk=chunk) for chunk in pack(briefing.tensors))))
            await call.done_writing()
            return await call


async def _follow_attack(
    parts: AsyncIterable[InversionPart], forms: Forms, on_progress: Callable[[float], None]
) -> State:
    async def chunks() -> AsyncIterator[TensorChunk]:
        async for part in parts:
            if part.HasField("chunk"):
                yield part.chunk
            else:
                on_progress(part.share_done)

    return await receive_answer(chunks(), forms)
