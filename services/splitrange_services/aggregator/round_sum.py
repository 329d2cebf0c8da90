"""What the aggregator expects of one round's uploads, and what it has had of them."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator

from splitrange.encryption.cipher import Cipher
from splitrange.encryption.encoding import Encoding, Mask
from splitrange.encryption.masks import count_encrypted, fingerprint
from splitrange.encryption.slot_layout import SlotLayout
from splitrange.encryption.sums import RunningSum
from splitrange.encryption.upload_layout import UploadLayout
from splitrange.errors import OutOfTurnError
from splitrange.settings.schema import EncryptionSettings
from splitrange_protos.v1.round_pb2 import RoundPlan
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.round_plan import cipher_for

# An upload is held whole until its end vouches for it. Taking few at a time bounds memory, whatever the roster.
_UPLOADS_AT_ONCE = 4


class RoundSum:
    """`add` and `seal` are each one job of the worker, so a caller that dies cannot part the sum from its list."""

    def __init__(self, plan: RoundPlan, encryption: EncryptionSettings, encoding: Encoding, mask: Mask) -> None:
        cipher = cipher_for(plan, encryption) if encryption.fraction else None
        self.encryption = encryption
        self.mask = mask
        self.key_fingerprint = cipher.fingerprint if cipher else b""
        self.largest_bytes = (cipher or Cipher).largest_bytes
        self.sum = RunningSum(encoding, SlotLayout(encoding, mask, plan.paired), cipher, plan.contributors)
        self.mask_fingerprint, self.layout = fingerprint(mask), self.sum.layout
        if encryption.mask == "own":
            self.layout = UploadLayout(encoding.values, count_encrypted(encoding, encryption.fraction), has_mask=True)
        self.tried: set[str] = set()
        self.slots = asyncio.Semaphore(_UPLOADS_AT_ONCE)
        self.is_spent = False
        self._contributors: list[str] = []
        self._is_open = True

    async def while_open(self, parts: AsyncIterable[UpdatePart]) -> AsyncIterator[UpdatePart]:
        async for part in parts:
            self._require_open()
            yield part

    def add(self, client: str, blocks: list[bytes]) -> None:
        self._require_open()
        self.sum.add(blocks)
        self._contributors.append(client)

    def seal(self) -> list[str]:
        self._is_open = False
        return self._contributors

    def _require_open(self) -> None:
        if not self._is_open:
            raise OutOfTurnError("this round's sum is closed")
