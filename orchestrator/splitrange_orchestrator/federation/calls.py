"""The orchestrator's calls to the services."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import grpc
import torch
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from splitrange.data.dataset import Images
from splitrange.errors import ProtocolError, RunError, UnsavableError
from splitrange.models.halves import State
from splitrange_orchestrator.concurrency import OnFault, all_of, each_of, fail
from splitrange_orchestrator.experiment.schedule import Round
from splitrange_orchestrator.federation.setups import PartySetup
from splitrange_orchestrator.federation.steps import StepMonitor, Training
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_protos.v1.aggregator_pb2 import InversionPart, InversionRequest
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorControlStub, AggregatorRefereeStub
from splitrange_protos.v1.client_pb2 import PreviewRequest
from splitrange_protos.v1.client_pb2_grpc import ClientControlStub, ClientRefereeStub
from splitrange_protos.v1.control_pb2 import Configuration, Configured, StatePart
from splitrange_protos.v1.control_pb2_grpc import ControlStub, KeepingStub, RefereeStub
from splitrange_protos.v1.key_service_pb2_grpc import KeyServiceControlStub
from splitrange_protos.v1.round_pb2 import Cost, RoundId, RoundKind, RoundPlan
from splitrange_protos.v1.split_server_pb2 import DecodingRequest
from splitrange_protos.v1.split_server_pb2_grpc import SplitServerControlStub, SplitServerRefereeStub
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_services.parties import Role
from splitrange_services.transport.channels import dial, write_all
from splitrange_services.transport.statuses import calling
from splitrange_services.transport.tensors import TensorSpecs, pack, receive_answer

if TYPE_CHECKING:
    from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorControlAsyncStub
    from splitrange_protos.v1.client_pb2_grpc import ClientControlAsyncStub
    from splitrange_protos.v1.key_service_pb2_grpc import KeyServiceControlAsyncStub


_LARGEST_STATE = 2**36
_LONGEST_SECONDS = 10**9
_RETRY_SECONDS = 0.5
_COURTESY_SECONDS = 2


class Federation:
    def __init__(self, run: str, endpoints: Endpoints, deadline_seconds: float) -> None:
        self._run = run
        self._endpoints = endpoints
        self._deadline = deadline_seconds
        # A service that has yet to be started has no address.
        self.channels = {name: dial(name, it, endpoints.credentials) for name, it in endpoints.addresses.items() if it}
        self.stateful_parties = [name for name in endpoints.addresses if name != Role.KEY_SERVICE]
        self.is_split = Role.SPLIT_SERVER in endpoints.addresses
        self._is_restored = False

    async def aclose(self) -> None:
        await asyncio.gather(*(channel.close() for channel in self.channels.values()))

    @property
    def addresses(self) -> dict[str, str]:
        return self._endpoints.addresses

    def round_id(self, number: int, attempt: int = 1) -> RoundId:
        return RoundId(run=self._run, round=number, attempt=attempt)

    async def redial(self, name: str) -> None:
        old = self.channels.get(name)
        self.channels[name] = dial(name, self._endpoints.addresses[name], self._endpoints.credentials)
        if old:
            await old.close()

    async def wait_for(self, name: str) -> None:
        seconds = self._endpoints.options.start_seconds
        check = HealthStub(self.channels[name]).Check  # type: ignore[attr-defined]  # its stubs omit it
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    with suppress(grpc.aio.AioRpcError):
                        await check(HealthCheckRequest(), wait_for_ready=True)
                        return
                    await asyncio.sleep(_RETRY_SECONDS)
        raise RunError(
            f"{name} did not answer at {self._endpoints.addresses[name]} within {seconds:g} s; "
            "check that it is running there, with its own folder of this run's certificates"
        )

    async def configure(self, setups: dict[str, PartySetup], on_fault: OnFault = fail) -> list[Configured]:
        calls = {name: self._configure(name, party_setup) for name, party_setup in setups.items()}
        return list((await each_of(calls, self._deadline, on_fault)).values())

    async def check(self, name: str) -> None:
        await self._call(name, ControlStub(self.channels[name]).Check, self.round_id(0))

    async def open_round(self, plan: Round) -> RoundPlan:
        """Opens the round at the servers, and returns what its clients are told."""
        self._is_restored = False
        round_id, size = self.round_id(plan.number, plan.attempt), len(plan.roster)

        def plan_with(**fields: Any) -> RoundPlan:
            return RoundPlan(id=round_id, lr=plan.lr, kind=plan.kind, probe=plan.probe, **fields)

        summing = plan_with(roster=plan.roster, contributors=size)
        if self._key_service and plan.kind in (RoundKind.TRAINING, RoundKind.WARM_UP):
            summing.paired.extend((await self._call(Role.AGGREGATOR, self._aggregator.ChoosePairs, summing)).tensors)
        key = await self._open_sum(summing)
        if self.is_split:
            stub = SplitServerControlStub(self.channels[Role.SPLIT_SERVER])
            await self._call(Role.SPLIT_SERVER, stub.OpenRound, plan_with(roster=plan.roster, steps=plan.steps))
        return plan_with(steps=plan.steps, public_key=key, contributors=size, paired=summing.paired)

    async def _open_sum(self, plan: RoundPlan) -> bytes:
        """Under a fresh key, which it gives."""
        if self._key_service:
            opening = RoundPlan(id=plan.id, roster=plan.roster, contributors=plan.contributors, paired=plan.paired)
            plan.public_key = (await self._call(Role.KEY_SERVICE, self._key_service.OpenRound, opening)).key
        await self._call(Role.AGGREGATOR, self._aggregator.OpenRound, plan)
        return plan.public_key

    def training_groups(self, roster: list[str]) -> tuple[list[list[str]], int]:
        """The groups that train together, and how many groups may at once. With a split server all step together."""
        if self.is_split or not (at_once := self._endpoints.clients_at_once):
            return [roster], 1
        return [[name] for name in roster], at_once

    async def train(
        self,
        message: RoundPlan,
        clients: list[str],
        on_batch: Callable[[], None],
        on_fault: OnFault = fail,
        images: Mapping[str, Sequence[int]] | None = None,
    ) -> Training:
        return await StepMonitor(self.channels, message, self._deadline, on_batch, on_fault, images or {}).follow(
            clients
        )

    async def upload(self, message: RoundPlan, clients: list[str], on_fault: OnFault = fail) -> dict[str, Cost]:
        calls = {name: _cost_of(name, self._client(name).Upload(message.id)) for name in clients}
        return await each_of(calls, self._deadline, on_fault)

    async def upload_again(self, message: RoundPlan, clients: list[str], on_fault: OnFault) -> dict[str, Cost]:
        """Into a new sum, with one value to a slot."""
        plan = RoundPlan(id=message.id, roster=clients, contributors=message.contributors, kind=message.kind)
        again = RoundPlan(id=message.id, contributors=message.contributors, public_key=await self._open_sum(plan))
        calls = {name: _cost_of(name, self._client(name).UploadAgain(again)) for name in clients}
        return await each_of(calls, self._deadline, on_fault)

    async def drop_updates(self, message: RoundPlan, clients: list[str]) -> None:
        """This only frees memory, so a client that fails is left for its next round to find."""
        calls = [self._client(name).DropUpdate(message.id, timeout=_COURTESY_SECONDS) for name in clients]
        await asyncio.gather(*calls, return_exceptions=True)

    async def seal(self, message: RoundPlan) -> list[str]:
        """Whose updates the aggregator has, whatever the clients say."""
        return sorted((await self._call(Role.AGGREGATOR, self._aggregator.SealRound, message.id)).clients)

    async def narrow_roster(self, message: RoundPlan, roster: list[str]) -> None:
        """Opens the round's sum anew, which drops any upload that came early, and refuses the others' from now on."""
        plan = RoundPlan(id=message.id, roster=roster, public_key=message.public_key, contributors=message.contributors)
        plan.kind = message.kind
        plan.paired.extend(message.paired)
        await self._call(Role.AGGREGATOR, self._aggregator.OpenRound, plan)

    async def average(self, message: RoundPlan) -> Cost:
        return await self._call(Role.AGGREGATOR, self._aggregator.CloseRound, message.id)

    async def forget_key(self, message: RoundPlan) -> list[Cost]:
        return (
            [await self._call(Role.KEY_SERVICE, self._key_service.CloseRound, message.id)] if self._key_service else []
        )

    async def invert(
        self, request: InversionRequest, specs: TensorSpecs, on_progress: Callable[[float], None]
    ) -> State:
        call = AggregatorRefereeStub(self.channels[Role.AGGREGATOR]).Invert(request, timeout=self._deadline)
        with calling(Role.AGGREGATOR):
            return await _follow_attack(call, specs, on_progress)

    async def decode(
        self,
        request: DecodingRequest,
        client_half: State,
        proxy: Images,
        specs: TensorSpecs,
        on_progress: Callable[[float], None],
    ) -> State:
        tensors = {f"half.{name}": it for name, it in client_half.items()}
        chunks = pack({**tensors, "pixels": proxy, "labels": torch.from_numpy(proxy.labels)})
        with calling(Role.SPLIT_SERVER):
            call = SplitServerRefereeStub(self.channels[Role.SPLIT_SERVER]).Decode(timeout=self._deadline)
            await write_all(call, chain([request], (DecodingRequest(chunk=chunk) for chunk in chunks)))
            await call.done_writing()
            return await _follow_attack(call, specs, on_progress)

    async def finish(self, clients: list[str], last: Round) -> None:
        if self._is_restored:  # the aggregator hands out its half only within a round
            await self.forget_key(await self.open_round(last))
        await all_of(self._call(name, self._client(name).Finish, self.round_id(last.number)) for name in clients)

    async def fetch_model(self, name: str, number: int, specs: TensorSpecs) -> State:
        """Empty if the party has no model to show."""
        with calling(name):
            call = RefereeStub(self.channels[name]).FetchModel(self.round_id(number), timeout=self._deadline)
            return await receive_answer(call, specs, may_be_none=True)

    async def fetch_first_average(self, specs: TensorSpecs) -> State:
        """Empty if the aggregator has not kept it."""
        with calling(Role.AGGREGATOR):
            stub = AggregatorRefereeStub(self.channels[Role.AGGREGATOR])
            call = stub.FetchFirstAverage(self.round_id(0), timeout=self._deadline)
            return await receive_answer(call, specs, may_be_none=True)

    async def fetch_preview(self, name: str, number: int, rows: int, classes: int, specs: TensorSpecs) -> State:
        with calling(name):
            request = PreviewRequest(id=self.round_id(number), rows=rows, classes=classes)
            call = ClientRefereeStub(self.channels[name]).FetchPreview(request, timeout=self._deadline)
            return await receive_answer(call, specs, may_be_none=True)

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

    @property
    def _aggregator(self) -> AggregatorControlAsyncStub:
        return AggregatorControlStub(self.channels[Role.AGGREGATOR])

    @property
    def _key_service(self) -> KeyServiceControlAsyncStub | None:
        return KeyServiceControlStub(channel) if (channel := self.channels.get(Role.KEY_SERVICE)) else None

    def _client(self, name: str) -> ClientControlAsyncStub:
        return ClientControlStub(self.channels[name])

    async def _call[Answer](
        self, name: str, method: grpc.aio.UnaryUnaryMultiCallable[Any, Answer], request: Any
    ) -> Answer:
        with calling(name):
            return await method(request, timeout=self._deadline)

    async def _configure(self, name: str, party_setup: PartySetup) -> Configured:
        first = Configuration(run=self._run, setup=party_setup.setup.model_dump_json(), deadline_seconds=self._deadline)
        with calling(name):
            call = ControlStub(self.channels[name]).Configure()
            await write_all(call, chain([first], (Configuration(chunk=chunk) for chunk in pack(party_setup.tensors))))
            await call.done_writing()
            return await call


async def _cost_of(client: str, upload: Awaitable[Cost]) -> Cost:
    with calling(client):
        cost = await upload
    if not all(0 <= it < _LONGEST_SECONDS for it in (cost.cpu_seconds, cost.defence_seconds)):
        raise ProtocolError(f"{client} reported an impossible time")
    return cost


async def _follow_attack(
    parts: AsyncIterable[InversionPart], specs: TensorSpecs, on_progress: Callable[[float], None]
) -> State:
    async def chunks() -> AsyncIterator[TensorChunk]:
        async for part in parts:
            if part.HasField("chunk"):
                yield part.chunk
            else:
                on_progress(part.share_done)

    return await receive_answer(chunks(), specs)
