"""What the aggregator expects of one round's uploads, and what it has had of them."""

import asyncio

from splitrange.encryption.cipher import Cipher, open_cipher
from splitrange.encryption.encoding import Encoding, Mask
from splitrange.encryption.envelope import Envelope
from splitrange.encryption.masks import count_encrypted, fingerprint
from splitrange.encryption.sums import RunningSum
from splitrange.settings.schema import EncryptionSettings
from splitrange_protos.v1.round_pb2 import RoundPlan


class Collection:
    def __init__(self, plan: RoundPlan, encryption: EncryptionSettings, encoding: Encoding, mask: Mask) -> None:
        cipher = open_cipher(encryption, plan.public_key) if encryption.fraction else None
        self.encryption = encryption
        self.mask = mask
        self.key_fingerprint = cipher.fingerprint if cipher else b""
        self.largest_bytes = (cipher or Cipher).largest_bytes
        self.sum = RunningSum(encoding, mask, cipher, plan.contributors)
        self.mask_fingerprint, self.envelope = fingerprint(mask), self.sum.envelope
        if encryption.mask == "own":
            self.envelope = Envelope(encoding.values, count_encrypted(encoding, encryption.fraction), has_mask=True)
        self.tried: set[str] = set()
        self.contributors: list[str] = []
        self.is_open = True
        self.adding = asyncio.Lock()
        self.cpu_at_first_upload = 0.0
