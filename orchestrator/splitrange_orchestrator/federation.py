"""The orchestrator's calls to the services."""

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from splitrange.errors import RunError
from splitrange.models.halves import State
from splitrange_orchestrator.briefing import Briefing
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.schedule import Round
from splitrange_orchestrator.sites import Site
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorControlStub
from splitrange_protos.v1.client_pb2 import PreviewRequest
from splitrange_protos.v1.client_pb2_grpc import ClientControlStub, ClientRefereeStub
from splitrange_protos.v1.control_pb2 import Configuration, Configured
from splitrange_protos.v1.control_pb2_grpc import ControlStub, RefereeStub
from splitrange_protos.v1.key_service_pb2_grpc import KeyServiceControlStub
from splitrange_protos.v1.round_pb2 import Cost, RoundId, RoundPlan
from splitrange_protos.v1.split_server_pb2 import StepRecord
from splitrange_protos.v1.split_server_pb2_grpc import SplitServerControlStub
from splitrange_services.parties import Role
from splitrange_services.transport.channels import calling, dial, write_all
from splitrange_services.transport.tensors import Forms, pack, receive_answer

if TYPE_CHECKING:
    from splitrange_protos.v1.client_pb2_grpc import ClientControlAsyncStub

Answer = TypeVar("Answer")


class Training(NamedTuple):
    steps: list[StepRecord]
    fetched_bytes: int


class Averaging(NamedTuple):
    uploads: list[Cost]
    decryption: list[Cost]


class Federation:
    def __init__(self, run: str, site: Site, deadline_seconds: float) -> None:
        self._run = run
        self._site = site
        self._deadline = deadline_seconds
        self.channels = {name: dial(name, address, site.credentials) for name, address in site.addresses.items()}
        self._split_server = SplitServerControlStub(self.channels[Role.SPLIT_SERVER])
        self._aggregator = AggregatorControlStub(self.channels[Role.AGGREGATOR])
        keys = self.channels.get(Role.KEY_SERVICE)
        self._key_service = KeyServiceControlStub(keys) if keys else None

    async def aclose(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self.channels.values()))

    def round_id(self, number: int) -> RoundId:
        return RoundId(run=self._run, round=number, attempt=1)

    async def configure(self, briefings: dict[str, Briefing]) -> list[Configured]:
        await all_of(self._wait_until_healthy(name) for name in briefings)
        return await all_of(self._configure(name, briefing) for name, briefing in briefings.items())

    async def open_round(self, plan: Round) -> RoundPlan:
        """Opens the round at the three servers, and returns what its clients are told."""
        round_id, size = self.round_id(plan.number), len(plan.roster)
        key = b""
        if self._key_service:
            opening = RoundPlan(id=round_id, roster=plan.roster)
            key = (await self._call(Role.KEY_SERVICE, self._key_service.OpenRound, opening)).key
        summing = RoundPlan(id=round_id, roster=plan.roster, public_key=key, contributors=size)
        await self._call(Role.AGGREGATOR, self._aggregator.OpenRound, summing)
        stepping = RoundPlan(id=round_id, roster=plan.roster, steps=plan.steps, lr=plan.lr)
        await self._call(Role.SPLIT_SERVER, self._split_server.OpenRound, stepping)
        return RoundPlan(id=round_id, steps=plan.steps, lr=plan.lr, public_key=key, contributors=size)

    async def train(self, plan: Round, on_step: Callable[[], None]) -> Training:
        told = await self.open_round(plan)
        steps: list[StepRecord] = []

        async def follow() -> int:
            with calling(Role.SPLIT_SERVER):
                async for record in self._split_server.FollowRound(told.id, timeout=self._deadline):
                    steps.append(record)
                    on_step()
            return 0

        async def train(name: str) -> int:
            return (await self._call(name, self._client(name).Train, told)).fetched_bytes

        return Training(steps, fetched_bytes=sum(await all_of([follow(), *map(train, plan.roster)])))

    async def average(self, plan: Round) -> Averaging:
        round_id = self.round_id(plan.number)
        uploads = await all_of(self._call(name, self._client(name).Upload, round_id) for name in plan.roster)
        decryption = [await self._call(Role.AGGREGATOR, self._aggregator.CloseRound, round_id)]
        if self._key_service:
            decryption.append(await self._call(Role.KEY_SERVICE, self._key_service.CloseRound, round_id))
        return Averaging(uploads, decryption)

    async def finish(self, clients: list[str], last_round: int) -> None:
        await all_of(self._call(name, self._client(name).Finish, self.round_id(last_round)) for name in clients)

    async def fetch_model(self, name: str, number: int, forms: Forms) -> State:
        """Empty if the party has no model to show."""
        with calling(name):
            call = RefereeStub(self.channels[name]).FetchModel(self.round_id(number), timeout=self._deadline)
            return await receive_answer(call, forms, may_be_none=True)

    async def fetch_preview(self, name: str, number: int, classes: int, forms: Forms) -> State:
        with calling(name):
            request = PreviewRequest(id=self.round_id(number), classes=classes)
            call = ClientRefereeStub(self.channels[name]).FetchPreview(request, timeout=self._deadline)
            return await receive_answer(call, forms, may_be_none=True)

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
