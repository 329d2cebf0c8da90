"""An activation on the wire: as floats, or in just the bits that its defence has left it."""

import math

import numpy as np
import torch
from torch import Tensor

from splitrange.models.defence_layers import from_levels, to_levels
from splitrange.models.halves import State
from splitrange.models.spec import WireFormat
from splitrange_services.transport.tensors import TensorSpec, TensorSpecs, activation_spec


def wire_specs(wire: WireFormat, count: int) -> TensorSpecs:
    if not wire.bits:
        return {"activation": activation_spec((count, *wire.shape))}
    ranges = {"range": TensorSpec((count, 2), (torch.float32,))} if wire.is_ranged else {}
    return {"activation": TensorSpec((count, wire.packed_bytes), (torch.uint8,))} | ranges


def to_wire(activation: Tensor, wire: WireFormat | None) -> State:
    """Values between the levels, which only an attacker has, are rounded."""
    if not (wire and wire.bits):
        return {"activation": activation}
    rows = activation.float().flatten(1).cpu()
    tensors = {"range": torch.stack(rows.aminmax(dim=1), 1)} if wire.is_ranged else {}
    levels = to_levels(rows, *_range_in(tensors), wire.bits).to(torch.uint8).numpy()
    bits = np.unpackbits(levels[..., None], axis=2)[..., -wire.bits :]
    return {"activation": torch.from_numpy(np.packbits(bits.reshape(len(rows), -1), axis=1))} | tensors


def from_wire(tensors: State, wire: WireFormat) -> Tensor:
    if not wire.bits:
        return tensors["activation"]
    packed = tensors["activation"].numpy()
    bits = np.unpackbits(packed, axis=1, count=math.prod(wire.shape) * wire.bits).reshape(len(packed), -1, wire.bits)
    levels = torch.from_numpy(np.packbits(bits, axis=2)[..., 0] >> (8 - wire.bits))
    return from_levels(levels, *_range_in(tensors), wire.bits).view(-1, *wire.shape)


def _range_in(tensors: State) -> tuple[Tensor, Tensor]:
    ranges = tensors.get("range", torch.tensor([[-1.0, 1.0]]))
    return ranges[:, :1], ranges[:, 1:]
