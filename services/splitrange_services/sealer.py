"""How a client turns its update into the blocks that it uploads."""

from collections.abc import Iterator

import numpy as np

from splitrange.encryption.blocks import encrypt_blocks
from splitrange.encryption.encoding import Encoding, Mask, Update
from splitrange.encryption.envelope import fill_envelope, with_noise
from splitrange.encryption.masks import fingerprint, own_mask
from splitrange.encryption.stowage import Stowage
from splitrange.seeds import random_stream
from splitrange.settings.schema import EncryptionSettings
from splitrange_protos.v1.round_pb2 import RoundPlan
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.metrics import EncryptionClock
from splitrange_services.plans import cipher_for


class Sealer:
    def __init__(self, encoding: Encoding, clock: EncryptionClock, seed: int) -> None:
        self._encoding = encoding
        self._clock = clock
        self._seed = seed

    def seal(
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
            stowage = Stowage(self._encoding, mask, plan.paired)
            encoded = stowage.stow(self._encoding.in_steps(update, plan.contributors))
            ciphertexts = self._timed(encrypt_blocks(cipher, encoded, stowage.load.paired_blocks))
        random = random_stream(self._seed, "clear noise", plan.id.round, plan.id.attempt)
        clear = with_noise(update[~mask] if encryption.fraction else update, encryption.noise, random)
        return start, fill_envelope(mask if encryption.mask == "own" else None, ciphertexts, clear)

    def _timed(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        while True:
            with self._clock.timing("encrypt"):
                block = next(blocks, None)
            if block is None:
                return
            yield block
