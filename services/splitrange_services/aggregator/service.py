"""The aggregator: adds up encrypted updates, and holds the averaged client half. It never has a secret key."""

import time
from collections.abc import AsyncIterator
from contextlib import aclosing

import grpc
import numpy as np
import torch

from splitrange.checkpoint import StateDict
from splitrange.defences.activation import defended_meta_half
from splitrange.encryption.cipher import Integers
from splitrange.encryption.encoding import Encoding, Mask
from splitrange.encryption.masks import SharedMask
from splitrange.encryption.packing import PairForecast
from splitrange.encryption.sums import require_enough
from splitrange.errors import OutOfTurnError, ProtocolError
from splitrange.models.halves import State
from splitrange.settings.schema import EncryptionSettings
from splitrange_protos.v1 import aggregator_pb2_grpc, control_pb2_grpc
from splitrange_protos.v1.aggregator_pb2 import Contributors, InversionPart, InversionRequest, Pairs
from splitrange_protos.v1.control_pb2 import Configured
from splitrange_protos.v1.key_service_pb2_grpc import KeyServiceStub
from splitrange_protos.v1.round_pb2 import Cost, Done, RoundId, RoundPlan
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.aggregator.attacks import UpdateInversion
from splitrange_services.aggregator.round_sum import RoundSum
from splitrange_services.parties import Role
from splitrange_services.round_plan import encryption_in, is_discarded, is_single_probe
from splitrange_services.runtime.metrics import EncryptionClock, Metrics
from splitrange_services.runtime.stateful import StatefulService
from splitrange_services.runtime.tuning import release_memory
from splitrange_services.security.access import Context, caller
from splitrange_services.security.certificates import Credentials
from splitrange_services.setups import AggregatorSetup
from splitrange_services.transport.channels import write_all
from splitrange_services.transport.statuses import calling
from splitrange_services.transport.tensors import TensorSpec, TensorSpecs, pack, receive_answer, specs_of
from splitrange_services.transport.updates import UpdateStream, receive_blocks, receive_start
from splitrange_services.worker import Worker

# For a smaller update, taking the memory again each round costs more than it is worth.
_MOST_RESIDENT_VALUES = 2**23


class Aggregator(
    StatefulService[AggregatorSetup],
    aggregator_pb2_grpc.AggregatorServicer,
    aggregator_pb2_grpc.AggregatorControlServicer,
    aggregator_pb2_grpc.AggregatorRefereeServicer,
    control_pb2_grpc.RefereeServicer,
):
    setup_type = AggregatorSetup

    def __init__(self, credentials: Credentials, work: Worker, metrics: Metrics) -> None:
        super().__init__(credentials, work, metrics)
        self._clock = EncryptionClock(metrics)
        self._updates = metrics.counter("updates", "Updates added to a sum.", "client")

    def register(self, server: grpc.aio.Server) -> None:
        super().register(server)
        aggregator_pb2_grpc.add_AggregatorServicer_to_server(self, server)
        aggregator_pb2_grpc.add_AggregatorControlServicer_to_server(self, server)
        aggregator_pb2_grpc.add_AggregatorRefereeServicer_to_server(self, server)
        control_pb2_grpc.add_RefereeServicer_to_server(self, server)

    def expected_tensors(self) -> TensorSpecs:
        spec = self.setup.spec
        average_image = {"average_image": TensorSpec((spec.channels, spec.size, spec.size), (torch.uint8,))}
        half = defended_meta_half(spec, self.setup.defence)
        return {**specs_of(half.state_dict()), **(average_image if self.setup.server_attack else {})}

    async def configure(self, tensors: State) -> Configured:
        spec, encryption, server_attack = self.setup.spec, self.setup.encryption, self.setup.server_attack
        self._attack = (
            UpdateInversion(server_attack, spec, tensors.pop("average_image"), self.work) if server_attack else None
        )
        self._half = tensors
        self._first_average: State | None = None
        self._encoding = await self.work(lambda: Encoding(defended_meta_half(spec, self.setup.defence)))
        self._shared = SharedMask(self._encoding, spec, encryption.fraction) if encryption.is_partial else None
        self._forecast = PairForecast(self._encoding) if encryption.fraction and encryption.scheme == "bfv" else None
        if self.setup.key_service:
            self._key_service = KeyServiceStub(self.dial(Role.KEY_SERVICE, self.setup.key_service))
        return Configured()

    def state_dict(self) -> StateDict:
        return {
            "half": self._half,
            "first_average": self._first_average,
            "shared_mask": self._shared and self._shared.state_dict(),
            "forecast": self._forecast and self._forecast.state_dict(),
        }

    def load_state_dict(self, state: StateDict) -> None:
        self._half, self._first_average = state["half"], state["first_average"]
        if self._shared:
            self._shared.load_state_dict(state["shared_mask"])
        if self._forecast:
            self._forecast.load_state_dict(state["forecast"])

    def _mask_under(self, encryption: EncryptionSettings) -> Mask:
        if self._shared and encryption.is_partial:
            return self._shared.mask
        return np.full(self._encoding.values, encryption.fraction == 1)

    async def ChoosePairs(self, plan: RoundPlan, context: Context) -> Pairs:
        self.require_run(plan.id)
        if not self._forecast:
            return Pairs()
        mask = self._mask_under(self.setup.encryption)
        return Pairs(tensors=await self.work(self._forecast.choose, plan.contributors, mask))

    async def OpenRound(self, plan: RoundPlan, context: Context) -> Done:
        self.require_run(plan.id)
        encryption = encryption_in(plan, self.setup.encryption)
        self._round_sum = await self.work(RoundSum, plan, encryption, self._encoding, self._mask_under(encryption))
        self._packed: list[TensorChunk] = []
        if not self.is_in(plan.id):  # a sum that had to be sent again counts towards the round's cost
            self._cpu_at_first_upload, self._sent_bytes = 0.0, 0
        self.enter_round(plan)
        if self._encoding.values > _MOST_RESIDENT_VALUES:
            await self.work(release_memory)  # the last round's sum has just gone
        return Done()

    async def FetchHalf(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        self.current_plan(round_id)
        for chunk in await self.work(self._packed_half):
            yield chunk

    def _packed_half(self) -> list[TensorChunk]:
        half = (self.current_plan().probe.early and self._first_average) or self._half
        self._packed = self._packed or list(pack(half))
        return self._packed

    async def FetchModel(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        self.require_run(round_id)
        for chunk in await self.work(pack, self._half):
            yield chunk

    async def FetchFirstAverage(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        self.require_run(round_id)
        for chunk in await self.work(pack, self._first_average or {}):
            yield chunk

    async def FetchMask(self, round_id: RoundId, context: Context) -> AsyncIterator[TensorChunk]:
        self.current_plan(round_id)
        for chunk in await self.work(lambda: pack({"mask": torch.from_numpy(np.packbits(self._round_sum.mask))})):
            yield chunk

    async def Upload(self, parts: AsyncIterator[UpdatePart], context: Context) -> Done:
        client, start = caller(context), await receive_start(parts)
        plan, round_sum = self.current_plan(start.id), self._round_sum
        if client not in plan.roster or client in round_sum.tried:
            raise OutOfTurnError(f"{client} is not in this round's roster, or has had its upload")
        if start.contributors:
            raise ProtocolError("an update names nobody: it is from the client in the certificate")
        if start.key_fingerprint != round_sum.key_fingerprint:
            raise ProtocolError("the update is not under this round's key")
        if not round_sum.layout.has_mask and start.mask_fingerprint != round_sum.mask_fingerprint:
            raise ProtocolError("the update is not under this round's mask")
        self._cpu_at_first_upload = self._cpu_at_first_upload or time.process_time()
        round_sum.tried.add(client)
        async with round_sum.slots:
            count, parts = round_sum.layout.blocks, round_sum.while_open(parts)
            blocks = await receive_blocks(parts, count, round_sum.largest_bytes)
            if is_single_probe(plan):
                await self.work(self._keep, plan, round_sum, blocks)
                return Done()
            await self.work(self._clock.timing("add")(round_sum.add), client, blocks)
        self._updates.labels(client).inc(not plan.probe.averaged)
        return Done()

    def _keep(self, plan: RoundPlan, round_sum: RoundSum, blocks: list[bytes]) -> None:
        """All but the ciphertexts, which say nothing without the key."""
        layout, encryption = round_sum.layout, round_sum.encryption
        mask = layout.mask_in(blocks, self._encoding, encryption.fraction) if layout.has_mask else round_sum.mask
        self._require_attack().keep(plan, encryption, layout.clear_values_in(blocks, mask), mask)

    def _require_attack(self) -> UpdateInversion:
        if self._attack is None:
            raise OutOfTurnError("this run has no inversion attack")
        return self._attack

    async def Invert(self, request: InversionRequest, context: Context) -> AsyncIterator[InversionPart]:
        self.current_plan(request.id)
        async with aclosing(self._require_attack().invert(request, self._half)) as parts:
            async for part in parts:
                yield part

    async def SealRound(self, round_id: RoundId, context: Context) -> Contributors:
        self.current_plan(round_id)
        return Contributors(clients=await self.work(self._round_sum.seal))

    async def CloseRound(self, round_id: RoundId, context: Context) -> Cost:
        plan, round_sum = self.current_plan(round_id), self._round_sum
        if round_sum.is_spent:
            raise OutOfTurnError("this round's sum is closed")
        round_sum.is_spent = True
        contributors = await self.work(round_sum.seal)
        require_enough(len(contributors), self.setup.minimum)
        decrypted = None
        if round_sum.sum.encrypted:
            start = UpdatePart.Start(
                id=round_id,
                key_fingerprint=round_sum.key_fingerprint,
                contributors=contributors,
                values=round_sum.layout.encrypted,
                paired_blocks=round_sum.layout.paired_blocks,
            )
            stream = UpdateStream(start, round_sum.sum.encrypted.blocks(), self.work)
            decrypted = await self._have_decrypted(stream, start.values, context.time_remaining())
        await self.work(self._apply, plan, round_sum, decrypted, len(contributors))
        return Cost(cpu_seconds=time.process_time() - self._cpu_at_first_upload, sent_bytes=self._sent_bytes)

    def _apply(self, plan: RoundPlan, round_sum: RoundSum, decrypted: Integers | None, contributors: int) -> None:
        total = round_sum.sum.total(decrypted)
        averaged = self._encoding.apply_average(self._half, total, contributors)
        if plan.probe.averaged:
            average = self._encoding.update(self._half, averaged)
            self._require_attack().keep(plan, round_sum.encryption, average, round_sum.mask)
            return
        if self._forecast:
            self._forecast.follow(total, contributors)
        if self._shared:
            self._shared.follow(self._encoding.update(self._half, averaged))
        if not is_discarded(plan):
            # A defence's noise can take a variance below zero.
            self._half = {name: it.abs() if name.endswith("running_var") else it for name, it in averaged.items()}
            self._packed = []
            if plan.id.round == 1 and self.setup.keeps_first_average:
                self._first_average = self._half

    async def _have_decrypted(self, stream: UpdateStream, values: int, seconds: float) -> Integers:
        with calling(Role.KEY_SERVICE):
            call = self._key_service.Decrypt(timeout=seconds)
            await write_all(call, stream)
            self._sent_bytes += stream.sent_bytes
            await call.done_writing()
            answer = await receive_answer(call, {"total": TensorSpec((values,), (torch.int64,))})
        return answer["total"].numpy()
