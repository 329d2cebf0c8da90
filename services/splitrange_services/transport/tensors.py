"""Named tensors as headers and raw chunks. A receiver states what it expects, and allocates for nothing else."""

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from splitrange.data.dataset import Images
from splitrange.data.scratch import scratch_pixels
from splitrange.errors import DivergedError, ProtocolError
from splitrange.models.halves import State
from splitrange.models.spec import ModelSpec
from splitrange_protos.v1 import tensor_pb2
from splitrange_protos.v1.tensor_pb2 import TensorChunk, TensorHeader

CHUNK_BYTES = 2**20

_WIRE_TYPES = {
    torch.float32: tensor_pb2.DATA_TYPE_FLOAT32,
    torch.bfloat16: tensor_pb2.DATA_TYPE_BFLOAT16,
    torch.int64: tensor_pb2.DATA_TYPE_INT64,
    torch.uint8: tensor_pb2.DATA_TYPE_UINT8,
}
_TORCH_TYPES = {wire: dtype for dtype, wire in _WIRE_TYPES.items()}
# The word of each float type, and its exponent bits, which are all set in NaN and infinity alone.
_EXPONENTS = {torch.float32: (np.uint32, 0x7F80_0000), torch.bfloat16: (np.uint16, 0x7F80)}


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtypes: tuple[torch.dtype, ...]


TensorSpecs = Mapping[str, TensorSpec]
# Images go as a uint8 tensor, which is never whole in memory.
Tensors = Mapping[str, Tensor | Images]


def specs_of(tensors: Mapping[str, Tensor]) -> TensorSpecs:
    return {name: TensorSpec(tuple(tensor.shape), (tensor.dtype,)) for name, tensor in tensors.items()}


def image_specs(spec: ModelSpec, count: int) -> TensorSpecs:
    pixels = TensorSpec((count, spec.size, spec.size, spec.channels), (torch.uint8,))
    return {"pixels": pixels, "labels": TensorSpec((count,), (torch.int64,))}


def activation_spec(shape: Sequence[int]) -> TensorSpec:
    """Of a query's activation, and so of its reply. The type is that of the client's hardware."""
    return TensorSpec(tuple(shape), (torch.float32, torch.bfloat16))


def pack(tensors: Tensors) -> Iterator[TensorChunk]:
    """Does its torch work now and cuts the chunks later, so the tensors must not change until they are sent."""
    headers, arrays = [], list[Iterable[NDArray[np.uint8]]]()
    for name, it in tensors.items():
        headers.append(
            TensorHeader(name=name, data_type=_WIRE_TYPES[getattr(it, "dtype", torch.uint8)], shape=it.shape)
        )
        if isinstance(it, Images):
            arrays.append(part.pixels.ravel() for part in it.slices())
        else:
            arrays.append([_bytes_of(it.detach().cpu().contiguous())])
    return _chunks(headers, chain.from_iterable(arrays))


def _bytes_of(tensor: Tensor) -> NDArray[np.uint8]:
    # Not `view(-1)`, which keeps whatever stride a tensor of one element happens to have.
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()


def _chunks(headers: list[TensorHeader], arrays: Iterable[NDArray[np.uint8]]) -> Iterator[TensorChunk]:
    pieces: list[memoryview] = []
    room = CHUNK_BYTES
    for array in arrays:
        rest = array.data
        while len(rest) > room:
            yield TensorChunk(headers=headers, data=b"".join([*pieces, rest[:room]]))
            headers, pieces, rest, room = [], [], rest[room:], CHUNK_BYTES
        pieces.append(rest)
        room -= len(rest)
    yield TensorChunk(headers=headers, data=b"".join(pieces))


class Assembler:
    """Checks the headers in the first chunk against the specs, then fills the tensors from each chunk."""

    def __init__(self, first: TensorChunk, specs: TensorSpecs) -> None:
        if len(first.headers) != len(specs) or sorted(header.name for header in first.headers) != sorted(specs):
            raise ProtocolError(f"the tensors must be exactly: {', '.join(specs) or 'none'}")
        self.tensors: State = {header.name: _allocate(header, specs[header.name]) for header in first.headers}
        self._bytes = {name: _bytes_of(tensor) for name, tensor in self.tensors.items() if tensor.numel()}
        self._unfilled = [array.data for array in reversed(self._bytes.values())]
        self._fill(first.data)

    @property
    def is_complete(self) -> bool:
        return not self._unfilled

    def add(self, chunk: TensorChunk) -> None:
        data = chunk.data
        if chunk.headers or not data:
            raise ProtocolError("every chunk after the first must hold data and no headers")
        self._fill(data)

    def _fill(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if self.is_complete:
                raise ProtocolError("there are more bytes than the tensors' headers state")
            space = self._unfilled.pop()
            count = min(len(space), len(rest))
            space[:count], rest = rest[:count], rest[count:]
            if count < len(space):
                self._unfilled.append(space[count:])
        if self.is_complete:
            for name, array in self._bytes.items():
                _require_finite(name, array, self.tensors[name].dtype)


def _allocate(header: TensorHeader, spec: TensorSpec) -> Tensor:
    dtype = _TORCH_TYPES.get(header.data_type)
    if dtype not in spec.dtypes or header.shape != list(spec.shape):
        raise ProtocolError(
            f"{header.name} must be {' or '.join(map(str, spec.dtypes))} of shape {spec.shape}, "
            f"not {dtype} of shape {tuple(header.shape[:8])}"
        )
    if dtype is torch.uint8 and len(spec.shape) == 4:  # a shard can be larger than memory
        return torch.from_numpy(scratch_pixels(spec.shape))
    return torch.empty(spec.shape, dtype=dtype)


def _require_finite(name: str, array: NDArray[np.uint8], dtype: torch.dtype) -> None:
    if dtype in _EXPONENTS:
        word, exponent = _EXPONENTS[dtype]
        if (array.view(word) & exponent).max() == exponent:
            raise DivergedError(f"{name} is not finite")


async def receive_tensors(
    messages: AsyncIterable[Any],
    specs: TensorSpecs,
    chunk_of: Callable[[Any], TensorChunk] = lambda chunk: chunk,
    *,
    may_be_none: bool = False,
) -> State:
    """Reads one set of tensors and leaves the rest of the stream. With `may_be_none` the set may be empty."""
    assembler = None
    async for message in messages:
        chunk = chunk_of(message)
        if assembler is None:
            assembler = Assembler(chunk, {} if may_be_none and not chunk.headers else specs)
        else:
            assembler.add(chunk)
        if assembler.is_complete:
            return assembler.tensors
    raise ProtocolError("the stream ended before its tensors were complete")


async def receive_answer(
    messages: AsyncIterable[TensorChunk], specs: TensorSpecs, *, may_be_none: bool = False
) -> State:
    """Reads a call whose whole answer is one set of tensors, through to its status."""
    tensors = await receive_tensors(messages, specs, may_be_none=may_be_none)
    await require_end(messages)
    return tensors


async def require_end(messages: AsyncIterable[Any]) -> None:
    async for _ in messages:
        raise ProtocolError("the stream goes on after its last message")
