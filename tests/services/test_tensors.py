import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splitrange.errors import DivergedError, ProtocolError
from splitrange_protos.v1.tensor_pb2 import TensorChunk
from splitrange_services.transport.tensors import CHUNK_BYTES, Assembler, pack, receive_tensors, specs_of

DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.uint8]
SHAPES = st.lists(st.integers(0, 5), max_size=4) | st.sampled_from([[CHUNK_BYTES + it] for it in (-1, 0, 1)])


def assemble(chunks, specs):
    first, *rest = (TensorChunk.FromString(chunk.SerializeToString()) for chunk in chunks)
    assembler = Assembler(first, specs)
    for chunk in rest:
        assert not assembler.is_complete
        assembler.add(chunk)
    assert assembler.is_complete
    return assembler.tensors


@given(st.lists(st.tuples(SHAPES, st.sampled_from(DTYPES), st.booleans()), max_size=4))
def test_tensors_of_any_shape_type_and_layout_cross_unchanged(kinds):
    random, tensors = torch.Generator().manual_seed(0), {}
    for index, (shape, dtype, is_permuted) in enumerate(kinds):
        tensor = (torch.rand(shape, generator=random) * 200).to(dtype)
        tensors[f"t{index}"] = tensor.permute(tuple(reversed(range(len(shape))))) if is_permuted else tensor
    chunks = list(pack(tensors))
    assert max(len(chunk.data) for chunk in chunks) <= CHUNK_BYTES
    torch.testing.assert_close(assemble(chunks, specs_of(tensors)), tensors, atol=0, rtol=0)


def test_the_bytes_are_row_major_whatever_the_memory_layout():
    tensor = torch.arange(24.0).view(1, 2, 3, 4)
    (chunk,) = pack({"x": tensor.contiguous(memory_format=torch.channels_last)})
    assert chunk.data == tensor.numpy().astype("<f4").tobytes()


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_values_that_are_not_finite_are_refused_and_the_largest_finite_ones_are_not(dtype, value):
    tensors = {"x": torch.tensor([torch.finfo(dtype).min, torch.finfo(dtype).max, 0], dtype=dtype)}
    assemble(pack(tensors), specs_of(tensors))
    tensors["x"][2] = float(value)
    with pytest.raises(DivergedError, match="x is not finite"):
        assemble(pack(tensors), specs_of(tensors))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda chunk: chunk.headers[0].shape.extend([2**31, 2**31]),
        lambda chunk: chunk.headers.append(chunk.headers[0]),
        lambda chunk: chunk.ClearField("headers"),
        lambda chunk: setattr(chunk.headers[0], "data_type", 99),
        lambda chunk: setattr(chunk.headers[0], "name", "y"),
        lambda chunk: setattr(chunk, "data", chunk.data + b"\0"),
        lambda chunk: setattr(chunk, "data", chunk.data[:-1]),
    ],
)
async def test_a_chunk_that_is_not_as_expected_is_refused(spoil):
    tensors = {"x": torch.ones(3)}
    (chunk,) = pack(tensors)
    spoil(chunk)

    async def stream():
        yield chunk

    with pytest.raises(ProtocolError):
        await receive_tensors(stream(), specs_of(tensors))
