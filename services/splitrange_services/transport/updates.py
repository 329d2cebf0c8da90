"""An update, or a sum of updates, as a start, chunks of blocks, and an end that vouches for them."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from itertools import islice

from splitrange.encryption.cipher import MAX_CIPHERTEXT_BYTES
from splitrange.errors import ProtocolError
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.transport.tensors import CHUNK_BYTES, require_end
from splitrange_services.worker import Worker

_BLOCKS_A_CHUNK = CHUNK_BYTES // MAX_CIPHERTEXT_BYTES


class UpdateStream:
    """Draws the blocks in the worker as they are sent, so a whole encrypted update is never held."""

    def __init__(self, start: UpdatePart.Start, blocks: Iterator[bytes], work: Worker) -> None:
        self._start = start
        self._blocks = blocks
        self._work = work
        self.sent_bytes = 0

    async def __aiter__(self) -> AsyncIterator[UpdatePart]:
        yield UpdatePart(start=self._start)
        digest, chunks = hashlib.sha256(), 0
        while blocks := await self._work(lambda: list(islice(self._blocks, _BLOCKS_A_CHUNK))):
            for block in blocks:
                digest.update(block)
                self.sent_bytes += len(block)
            chunks += 1
            yield UpdatePart(chunk=UpdatePart.Chunk(blocks=blocks))
        yield UpdatePart(end=UpdatePart.End(chunks=chunks, sha256=digest.digest()))


async def receive_start(parts: AsyncIterable[UpdatePart]) -> UpdatePart.Start:
    first = await anext(aiter(parts), UpdatePart())
    if not first.HasField("start"):
        raise ProtocolError("an update must begin with its start")
    return first.start


async def receive_blocks(parts: AsyncIterable[UpdatePart], count: int) -> list[bytes]:
    blocks: list[bytes] = []
    digest, chunks = hashlib.sha256(), 0
    async for part in parts:
        if part.HasField("end"):
            if (len(blocks), part.end.chunks, part.end.sha256) != (count, chunks, digest.digest()):
                raise ProtocolError(f"an update does not match its end, or has {len(blocks)} blocks and not {count}")
            await require_end(parts)
            return blocks
        arrived = list(part.chunk.blocks)
        if not 0 < len(arrived) <= count - len(blocks) or max(map(len, arrived)) > MAX_CIPHERTEXT_BYTES:
            raise ProtocolError(f"an update must be {count} blocks of at most {MAX_CIPHERTEXT_BYTES} bytes")
        for block in arrived:
            digest.update(block)
        blocks += arrived
        chunks += 1
    raise ProtocolError("an update stopped before its end")
