"""An update, or a sum of updates, as a start, chunks of blocks, and an end that vouches for them."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Iterator

from splitrange.errors import ProtocolError
from splitrange_protos.v1.update_pb2 import UpdatePart
from splitrange_services.transport.tensors import CHUNK_BYTES, require_end
from splitrange_services.worker import Worker

# With one more block, still under the largest message. Each message costs half a millisecond besides its bytes.
_LARGE_CHUNK_BYTES = 3 * 2**20


class UpdateStream:
    """Draws the blocks in the worker as they are sent, so a whole encrypted update is never held."""

    def __init__(
        self, start: UpdatePart.Start, blocks: Iterator[bytes], work: Worker, *, is_frugal: bool = False
    ) -> None:
        """A frugal one has smaller chunks, for when many senders share a machine's memory."""
        self._chunk_bytes = CHUNK_BYTES if is_frugal else _LARGE_CHUNK_BYTES
        self._start = start
        self._blocks = blocks
        self._work = work
        self.sent_bytes = 0

    async def __aiter__(self) -> AsyncIterator[UpdatePart]:
        yield UpdatePart(start=self._start)
        digest, chunks = hashlib.sha256(), 0
        while blocks := await self._work(self._next_chunk):
            for block in blocks:
                digest.update(block)
                self.sent_bytes += len(block)
            chunks += 1
            yield UpdatePart(chunk=UpdatePart.Chunk(blocks=blocks))
        yield UpdatePart(end=UpdatePart.End(chunks=chunks, sha256=digest.digest()))

    def _next_chunk(self) -> list[bytes]:
        blocks, size = [], 0
        while size < self._chunk_bytes and (block := next(self._blocks, None)):
            blocks.append(block)
            size += len(block)
        return blocks


async def receive_start(parts: AsyncIterable[UpdatePart]) -> UpdatePart.Start:
    first = await anext(aiter(parts), UpdatePart())
    if not first.HasField("start"):
        raise ProtocolError("an update must begin with its start")
    return first.start


async def receive_blocks(parts: AsyncIterable[UpdatePart], count: int, largest_bytes: int) -> list[bytes]:
    blocks: list[bytes] = []
    digest, chunks = hashlib.sha256(), 0
    async for part in parts:
        if part.HasField("end"):
            if (len(blocks), part.end.chunks, part.end.sha256) != (count, chunks, digest.digest()):
                raise ProtocolError(f"an update does not match its end, or has {len(blocks)} blocks and not {count}")
            await require_end(parts)
            return blocks
        arrived = list(part.chunk.blocks) if len(part.chunk.blocks) <= count - len(blocks) else []
        if not arrived or max(map(len, arrived)) > largest_bytes:
            raise ProtocolError(f"an update must be {count} blocks of at most {largest_bytes} bytes")
        for block in arrived:
            digest.update(block)
        blocks += arrived
        chunks += 1
    raise ProtocolError("an update stopped before its end")
