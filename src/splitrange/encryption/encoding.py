"""Updates as one vector of fixed-point integers, whose sums are exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from splitrange.encryption.cipher import PLAIN_MODULUS, Integers
from splitrange.errors import DivergedError
from splitrange.models.halves import State

Update = NDArray[np.float32]
Mask = NDArray[np.bool_]

WEIGHT_SCALE = 2**24
# Running variances can be far larger than weights, so they trade precision for range.
BUFFER_SCALE = 2**18


class _Part(NamedTuple):
    place: slice
    shape: torch.Size
    scale: int


class Encoding:
    """Lays a module's weights and buffers end to end. Scales are fixed, so they say nothing about any client."""

    def __init__(self, module: nn.Module) -> None:
        weights = {name for name, _ in module.named_parameters(remove_duplicate=False)}
        self._parts: dict[str, _Part] = {}
        self.values = 0
        for name, tensor in module.state_dict().items():
            scale = WEIGHT_SCALE if name in weights else BUFFER_SCALE if tensor.is_floating_point() else 1
            self._parts[name] = _Part(slice(self.values, self.values + tensor.numel()), tensor.shape, scale)
            self.values += tensor.numel()
        self.places = [part.place for part in self._parts.values()]
        self.weights = sum(self._parts[name].shape.numel() for name in weights)

    def buffers(self) -> Mask:
        return self._where(lambda part: part.scale != WEIGHT_SCALE)

    def floating_point(self) -> Mask:
        return self._where(lambda part: part.scale != 1)

    def vectors_of(self, length: int) -> Mask:
        return self._where(lambda part: part.shape == (length,))

    def by_name(self, vector: Tensor) -> dict[str, Tensor]:
        return {name: vector[part.place].view(part.shape) for name, part in self._parts.items()}

    def update(self, before: State, after: State) -> Update:
        return torch.cat([(after[name] - before[name]).flatten().float() for name in self._parts]).numpy()

    def encode(self, update: Update, contributors: int) -> Integers:
        """Refuses any value that could wrap a slot when `contributors` of them are added."""
        limit = PLAIN_MODULUS // 2 // contributors
        encoded = np.empty(self.values, np.int64)
        for name, (part, _, scale) in self._parts.items():
            largest = float(np.abs(update[part]).max(initial=0)) * scale
            if not largest <= limit:  # also true of NaN
                raise DivergedError(
                    f"{name} changed by {largest / scale:.3g} in one round, "
                    f"out of the range of ±{limit / scale:.0f} that a sum of {contributors} updates can hold"
                )
            encoded[part] = np.rint(update[part] * scale)  # exact in float32, as a scale is a power of two
        return encoded

    def apply_average(self, state: State, total: Integers, contributors: int) -> State:
        averaged = {}
        for name, (part, _, scale) in self._parts.items():
            before = state[name]
            change = torch.from_numpy(total[part] / (scale * contributors)).view(before.shape)
            averaged[name] = before + change.round().to(before.dtype) if scale == 1 else (before + change).to(before)
        return averaged

    def _where(self, is_wanted: Callable[[_Part], bool]) -> Mask:
        parts = self._parts.values()
        return np.repeat([is_wanted(part) for part in parts], [part.shape.numel() for part in parts])
