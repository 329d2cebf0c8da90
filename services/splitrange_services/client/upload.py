"""How a client masks and encrypts its update, and gets it to the aggregator."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch

from splitrange.encryption.blocks import encrypt_blocks
from splitrange.encryption.encoding import Encoding, Mask, Update
from splitrange.encryption.masks import fingerprint, own_mask, unpack_mask
from splitrange.encryption.slot_layout import SlotLayout
from splitrange.encryption.upload_layout import upload_blocks, with_noise
from splitrange.errors import OutOfTurnError
from splitrange.seeds import random_stream
from splitrange.settings.schema import EncryptionSettings
from splitrange_protos.v1.round_pb2 import Cost, RoundId, RoundPlan
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.parties import Role
from splitrange_services.round_plan import cipher_for, encryption_in
from splitrange_services.runtime.metrics import EncryptionClock
from splitrange_services.security.access import Context
from splitrange_services.setups import ClientSetup
from splitrange_services.transport.channels import write_all
from splitrange_services.transport.statuses import calling
from splitrange_services.transport.tensors import TensorSpec, receive_answer
from splitrange_services.transport.updates import UpdateStream
from splitrange_services.worker import Worker

if TYPE_CHECKING:
    from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorAsyncStub


class Uploader:
    """Keeps an update that went in pairs, in case their sum overflows."""

    def __init__(
        self,
        aggregator: AggregatorAsyncStub,
        setup: ClientSetup,
        encoding: Encoding,
        clock: EncryptionClock,
        work: Worker,
    ) -> None:
        self._aggregator, self._setup, self._encoding = aggregator, setup, encoding
        self._clock, self._work = clock, work
        self._paired_update: Update | None = None

    async def send(self, update: Update, plan: RoundPlan, context: Context) -> Cost:
        self._paired_update = update if plan.paired else None
        encryption, cpu_before = encryption_in(plan, self._setup.encryption), time.process_time()
        is_shared = encryption.is_partial and encryption.mask == "shared"
        shared_mask = await self._fetch_mask(plan.id, context) if is_shared else None
        start, blocks = await self._work(self._seal, update, plan, encryption, shared_mask)
        stream = UpdateStream(start, blocks, self._work, is_frugal=not self._setup.resident)
        with calling(Role.AGGREGATOR):
            call = self._aggregator.Upload(timeout=context.time_remaining())
            await write_all(call, stream)
            await call.done_writing()
            await call
        return Cost(cpu_seconds=time.process_time() - cpu_before, sent_bytes=stream.sent_bytes)

    async def send_again(self, plan: RoundPlan, context: Context) -> Cost:
        if self._paired_update is None:
            raise OutOfTurnError("this client has no paired update to upload again")
        return await self.send(self._paired_update, plan, context)

    def drop_update(self) -> None:
        self._paired_update = None

    async def _fetch_mask(self, round_id: RoundId, context: Context) -> Mask:
        with calling(Role.AGGREGATOR):
            call = self._aggregator.FetchMask(round_id, timeout=context.time_remaining())
            answer = await receive_answer(call, {"mask": TensorSpec((-(-self._encoding.values // 8),), (torch.uint8,))})
        return await self._work(unpack_mask, answer["mask"].numpy(), self._encoding, self._setup.encryption.fraction)

    def _seal(
        self, update: Update, plan: RoundPlan, encryption: EncryptionSettings, shared_mask: Mask | None
    ) -> tuple[UpdatePart.Start, Iterator[bytes]]:
        if encryption.mask == "own":
            mask = own_mask(update, self._encoding, encryption.fraction)
        else:
            mask = np.full(len(update), encryption.fraction == 1) if shared_mask is None else shared_mask
        start, ciphertexts = UpdatePart.Start(id=plan.id, mask_fingerprint=fingerprint(mask)), iter(list[bytes]())
        if encryption.fraction:
            cipher = cipher_for(plan, encryption)
            start.key_fingerprint = cipher.fingerprint
            slot_layout = SlotLayout(self._encoding, mask, plan.paired)
            encoded = slot_layout.to_slots(self._encoding.in_steps(update, plan.contributors))
            ciphertexts = self._timed(encrypt_blocks(cipher, encoded, slot_layout.load.paired_blocks))
        random = random_stream(self._setup.seed, "clear noise", plan.id.round, plan.id.attempt)
        clear = with_noise(update[~mask] if encryption.fraction else update, encryption.noise, random)
        return start, upload_blocks(mask if encryption.mask == "own" else None, ciphertexts, clear)

    def _timed(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        while True:
            with self._clock.timing("encrypt"):
                block = next(blocks, None)
            if block is None:
                return
            yield block
