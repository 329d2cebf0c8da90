"""What the four services have in common: they start blank, are configured, and are in one round at a time."""

from abc import abstractmethod
from collections.abc import AsyncIterator

import grpc
import structlog
from pydantic import ValidationError

from splitrange.errors import OutOfTurnError, ProtocolError
from splitrange.models.halves import State
from splitrange.settings.section import Section
from splitrange_protos.v1.control_pb2 import Configuration, Configured
from splitrange_protos.v1.control_pb2_grpc import (
    ControlServicer,
    add_ControlServicer_to_server,
)
from splitrange_protos.v1.round_pb2 import Done, RoundId, RoundPlan
from splitrange_services.runtime.metrics import Metrics
from splitrange_services.security.access import Context
from splitrange_services.security.certificates import Credentials
from splitrange_services.transport.channels import dial
from splitrange_services.transport.tensors import TensorSpecs, receive_tensors, require_end
from splitrange_services.worker import Worker

_log = structlog.get_logger()

_BLANK_DEADLINE_SECONDS = 600.0


class Service[Setup: Section](ControlServicer):
    setup_type: type[Setup]
    setup: Setup

    def __init__(self, credentials: Credentials, work: Worker, metrics: Metrics) -> None:
        self.work = work
        self._credentials = credentials
        self._metrics = metrics
        self._channels: list[grpc.aio.Channel] = []
        self.deadline_seconds = _BLANK_DEADLINE_SECONDS
        self._run = ""
        self._plan: RoundPlan | None = None

    def register(self, server: grpc.aio.Server) -> None:
        add_ControlServicer_to_server(self, server)

    @abstractmethod
    def expected_tensors(self) -> TensorSpecs:
        """The tensors that come with `self.setup`."""

    @abstractmethod
    async def configure(self, tensors: State) -> Configured: ...

    async def Configure(self, messages: AsyncIterator[Configuration], context: Context) -> Configured:
        first = await anext(aiter(messages), Configuration())
        try:
            setup = self.setup_type.model_validate_json(first.setup)
        except ValidationError as error:
            raise ProtocolError(f"this is no {self.setup_type.__name__}: {error}") from error
        self._run, self._plan, self.setup = "", None, setup
        self.deadline_seconds = first.deadline_seconds
        self._metrics.begin_run(first.run)
        await self.close_channels()
        specs = await self.work(self.expected_tensors)
        tensors = await receive_tensors(messages, specs, lambda message: message.chunk)
        await require_end(messages)
        configured = await self.configure(tensors)
        self._run = first.run
        _log.info("configured", run=self._run, device=configured.device, precision=configured.precision)
        return configured

    async def Check(self, round_id: RoundId, context: Context) -> Done:
        self.require_run(round_id)
        return await self.work(Done)

    def dial(self, name: str, address: str) -> grpc.aio.Channel:
        self._channels.append(dial(name, address, self._credentials))
        return self._channels[-1]

    async def close_channels(self) -> None:
        while self._channels:
            await self._channels.pop().close()

    def require_run(self, round_id: RoundId) -> None:
        if not self._run or round_id.run != self._run:
            raise OutOfTurnError("this service is not configured for that run")

    def enter_round(self, plan: RoundPlan) -> None:
        self.require_run(plan.id)
        self._plan = plan
        _log.info("round opened", round=plan.id.round, attempt=plan.id.attempt)

    def is_in(self, round_id: RoundId) -> bool:
        return self._plan is not None and self._plan.id == round_id

    def current_plan(self, round_id: RoundId | None = None) -> RoundPlan:
        """The open round's plan. Given an id, it must be that round's."""
        if self._plan is None:
            raise OutOfTurnError("no round is open")
        if round_id is not None and round_id != self._plan.id:
            raise OutOfTurnError(f"round {round_id.round}, attempt {round_id.attempt} of that run is not the open one")
        return self._plan
