"""The key service: makes a key for each attempt at a round, decrypts one sum with it, and forgets it."""

import time
from collections.abc import AsyncIterator
from typing import Any

import grpc
import torch

from splitrange.encryption.blocks import BlockCount, decrypt_blocks
from splitrange.encryption.cipher import Cipher
from splitrange.encryption.sums import require_enough
from splitrange.errors import OutOfTurnError, ProtocolError
from splitrange.models.halves import State
from splitrange_protos.v1 import key_service_pb2_grpc
from splitrange_protos.v1.control_pb2 import Configured
from splitrange_protos.v1.key_service_pb2 import PublicKey
from splitrange_protos.v1.round_pb2 import Cost, RoundId, RoundPlan
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.round_plan import cipher_for
from splitrange_services.runtime.metrics import EncryptionClock, Metrics
from splitrange_services.runtime.service import Service
from splitrange_services.runtime.tuning import release_memory
from splitrange_services.security.access import Context
from splitrange_services.security.certificates import Credentials
from splitrange_services.setups import KeyServiceSetup
from splitrange_services.transport.tensors import TensorSpecs, pack
from splitrange_services.transport.updates import receive_blocks, receive_start
from splitrange_services.worker import Worker


class KeyService(
    Service[KeyServiceSetup], key_service_pb2_grpc.KeyServiceServicer, key_service_pb2_grpc.KeyServiceControlServicer
):
    setup_type = KeyServiceSetup

    def __init__(self, credentials: Credentials, work: Worker, metrics: Metrics) -> None:
        super().__init__(credentials, work, metrics)
        self._clock = EncryptionClock(metrics)
        self._cipher: Cipher[Any] | None = None
        self._sent_bytes = 0

    def register(self, server: grpc.aio.Server) -> None:
        super().register(server)
        key_service_pb2_grpc.add_KeyServiceServicer_to_server(self, server)
        key_service_pb2_grpc.add_KeyServiceControlServicer_to_server(self, server)

    def expected_tensors(self) -> TensorSpecs:
        return {}

    async def configure(self, tensors: State) -> Configured:
        self._cipher = None
        return Configured()

    async def OpenRound(self, plan: RoundPlan, context: Context) -> PublicKey:
        self.enter_round(plan)
        self._cipher, self._sent_bytes, self._cpu_at_opening = None, 0, time.process_time()
        with self._clock.timing("generate"):
            self._cipher = await self.work(cipher_for, plan, self.setup.encryption, makes_key=True)
        return PublicKey(key=self._cipher.public_key)

    async def Decrypt(self, parts: AsyncIterator[UpdatePart], context: Context) -> AsyncIterator[TensorChunk]:
        start = await receive_start(parts)
        plan, contributors = self.current_plan(start.id), set(start.contributors)
        if len(contributors) < len(start.contributors) or not contributors <= set(plan.roster):
            raise ProtocolError("the contributors must be distinct members of this round's roster")
        require_enough(len(contributors), self.setup.minimum)
        if self._cipher is None:
            raise OutOfTurnError("this round's key has been used")
        if start.key_fingerprint != self._cipher.fingerprint:
            raise ProtocolError("the sum is not under this round's key")
        load = BlockCount(start.values, start.paired_blocks)
        if not 0 < load.values <= self.setup.values or load.place_of(load.paired_blocks).start > load.values:
            raise ProtocolError(f"a sum must hold 1 to {self.setup.values} values, and fill its paired blocks")
        # A failed try uses the key up too: two sums would give away their difference.
        cipher, self._cipher = self._cipher, None
        blocks = await receive_blocks(parts, load.blocks, cipher.largest_bytes)
        with self._clock.timing("decrypt"):
            total = await self.work(decrypt_blocks, cipher, blocks, load.values, len(contributors), load.paired_blocks)
        self._sent_bytes = total.nbytes
        for chunk in pack({"total": torch.from_numpy(total)}):
            yield chunk

    async def CloseRound(self, round_id: RoundId, context: Context) -> Cost:
        self.current_plan(round_id)
        self._cipher = None
        await self.work(release_memory)
        return Cost(cpu_seconds=time.process_time() - self._cpu_at_opening, sent_bytes=self._sent_bytes)
