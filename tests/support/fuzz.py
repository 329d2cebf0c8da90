"""Our decoders on any bytes: each gives what was asked for, or one of our own errors.

`test_decoders.py` tries them under Hypothesis. For a longer search, install atheris and run
`python tests/fuzz.py TARGET -max_total_time=60 -rss_limit_mb=2048 -malloc_limit_mb=64 -timeout=5`.
"""

import sys
from contextlib import nullcontext, suppress
from functools import cache, partial

import numpy as np
import torch
from google.protobuf.message import DecodeError

if __name__ == "__main__":
    import atheris

    importing = atheris.instrument_imports(include=["splitrange", "splitrange_services"])
else:
    importing = nullcontext()

with importing:
    from splitrange.catalogue import SCHEMES, installed_backends
    from splitrange.encryption.blocks import decrypt_blocks, encrypt_blocks
    from splitrange.encryption.cipher import open_cipher
    from splitrange.encryption.encoding import Encoding
    from splitrange.encryption.slot_layout import SlotLayout
    from splitrange.encryption.sums import EncryptedSum, RunningSum
    from splitrange.encryption.upload_layout import UploadLayout
    from splitrange.errors import RunError
    from splitrange.settings.schema import EncryptionSettings
    from splitrange_protos.v1.tensor_pb2 import TensorChunk
    from splitrange_protos.v1.update_pb2 import UpdatePart
    from splitrange_services.transport.tensors import pack, receive_answer, specs_of
    from splitrange_services.transport.updates import UpdateStream, receive_blocks, receive_start

TENSORS = {"a": torch.ones(2, 3), "b": torch.ones(2, dtype=torch.bfloat16), "c": torch.arange(2)}
BLOCKS = [b"first", b"second"]
ENCODING = Encoding(torch.nn.BatchNorm1d(3))
VALUES = np.arange(-50, 50)
SEPARATOR = b"\xfe\xfe"


def edited(sound, edits):
    """Four bytes are one edit, mostly near an end: random bytes alone would never get past a header."""
    data = bytearray(sound)
    for start in range(0, min(len(edits), 256) - 3, 4):
        kind, near, far, value = edits[start : start + 4]
        place = [near, -1 - near, near + 256 * far, near * far * 4][kind & 3] % (len(data) or 1)
        removed, added = [(1, 1), (1, 1), (0, 1), (1, 0), (value, 0)][(kind >> 2) % 5]
        data[place : place + removed] = [value] * added
    return bytes(data)


def finish(coroutine):
    """Nothing here ever waits, so no event loop is needed."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("a decoder waits")


async def messages_in(kind, sound, data):
    """The first byte chooses between edits of a sound stream and a stream of any bytes."""
    for piece in (edited(SEPARATOR.join(sound), data[1:]) if data[:1] < b"\xc0" else data[1:]).split(SEPARATOR):
        with suppress(DecodeError):
            yield kind.FromString(piece)


@cache
def sound_chunks():
    (whole,) = pack(TENSORS)
    halves = TensorChunk(headers=whole.headers, data=whole.data[:9]), TensorChunk(data=whole.data[9:])
    return [it.SerializeToString() for it in halves]


def tensors(data):
    with suppress(RunError):
        received = finish(receive_answer(messages_in(TensorChunk, sound_chunks(), data), specs_of(TENSORS)))
        assert specs_of(received) == specs_of(TENSORS)
        assert all(it.isfinite().all() for it in received.values())
        return True
    return False


@cache
def sound_parts():
    async def at_once(job):
        return job()

    async def read():
        return [it.SerializeToString() async for it in UpdateStream(UpdatePart.Start(values=1), iter(BLOCKS), at_once)]

    return finish(read())


def chunks(data):
    async def read(parts):
        await receive_start(parts)
        return await receive_blocks(parts, 2, 8)

    with suppress(RunError):
        blocks = finish(read(messages_in(UpdatePart, sound_parts(), data)))
        assert (len(blocks), b"".join(blocks)) == (2, b"".join(BLOCKS))
        return True
    return False


def clear_values(data):
    mask = np.zeros(ENCODING.values, bool)
    with suppress(RunError):
        UploadLayout(ENCODING.values, 10, has_mask=True).mask_in([data[:3]], ENCODING, 0.5)
    with suppress(RunError):
        (total := RunningSum(ENCODING, SlotLayout(ENCODING, mask), None, 3)).add([edited(bytes(4 * len(mask)), data)])
        assert np.abs(total.total(None)).max() < 2**40 / 3
        return True
    return False


@cache
def keyed(backend, scheme):
    cipher = open_cipher(EncryptionSettings(backend=backend, scheme=scheme))
    return cipher, *encrypt_blocks(cipher, VALUES)


def ciphertexts(backend, scheme, data):
    """A sum with a damaged term is refused, or else it is exact."""
    cipher, sound = keyed(backend, scheme)
    with suppress(RunError):
        total = EncryptedSum(cipher)
        for block in (sound, edited(sound, data)):
            total.add([block])
        assert (decrypt_blocks(cipher, list(total.blocks()), len(VALUES), 2) == 2 * VALUES).all()
        return True
    return False


TARGETS = {"tensors": tensors, "chunks": chunks, "clear": clear_values}
TARGETS |= {f"{it}-{scheme}": partial(ciphertexts, it, scheme) for it in installed_backends() for scheme in SCHEMES}

if __name__ == "__main__":
    target = TARGETS[sys.argv.pop(1)]
    atheris.Setup(sys.argv, target)
    atheris.Fuzz()
