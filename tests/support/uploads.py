"""Uploads made by hand, as a hostile client would make them."""

import hashlib

import numpy as np

from splitrange.encryption.blocks import encrypt_blocks
from splitrange.encryption.cipher import open_cipher
from splitrange.encryption.masks import fingerprint
from splitrange_protos.v1.aggregator_pb2_grpc import AggregatorStub
from splitrange_protos.v1.update_pb2 import UpdatePart


def update_parts(run, message, value=0, contributors=(), cipher=None):
    cipher, values = (
        cipher or open_cipher(run.experiment.settings.encryption, message.public_key),
        run.truth.update_values,
    )
    blocks = list(encrypt_blocks(cipher, np.full(values, value)))
    start = UpdatePart.Start(
        id=message.id, key_fingerprint=cipher.fingerprint, contributors=contributors, values=values
    )
    start.mask_fingerprint = fingerprint(np.ones(values, bool))
    return [
        UpdatePart(start=start),
        *(UpdatePart(chunk=UpdatePart.Chunk(blocks=[block])) for block in blocks),
        UpdatePart(end=UpdatePart.End(chunks=len(blocks), sha256=hashlib.sha256(b"".join(blocks)).digest())),
    ]


async def upload(services, client, parts):
    async with services.channel(client, "aggregator") as channel:
        return await AggregatorStub(channel).Upload(iter(parts), timeout=60)
