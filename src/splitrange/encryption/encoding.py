"""Updates as one vector of fixed-point integers, whose sums are exact."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from splitrange.encryption.cipher import PLAIN_MODULUS, Integers
from splitrange.errors import DivergedError
from splitrange.models.halves import State

Update = NDArray[np.float32]

WEIGHT_SCALE = 2**24
# Running variances can be far larger than weights, so they trade precision for range.
BUFFER_SCALE = 2**18


class Encoding:
    """Lays a module's weights and buffers end to end. Scales are fixed, so they say nothing about any client."""

    def __init__(self, module: nn.Module) -> None:
        weights = {name for name, _ in module.named_parameters(remove_duplicate=False)}
        self._parts: dict[str, tuple[slice, int]] = {}
        self.values = 0
        for name, tensor in module.state_dict().items():
            scale = WEIGHT_SCALE if name in weights else BUFFER_SCALE if tensor.is_floating_point() else 1
            self._parts[name] = slice(self.values, self.values + tensor.numel()), scale
            self.values += tensor.numel()

    def update(self, before: State, after: State) -> Update:
        return torch.cat([(after[name] - before[name]).flatten().float() for name in self._parts]).numpy()

    def encode(self, update: Update, contributors: int) -> Integers:
        """Refuses any value that could wrap a slot when `contributors` of them are added."""
        limit = PLAIN_MODULUS // 2 // contributors
        encoded = np.empty(self.values, np.int64)
        for name, part, scale in self._each_part():
            scaled = np.rint(update[part].astype(np.float64) * scale)
            largest = np.abs(scaled).max(initial=0)
            if not largest <= limit:  # also true of NaN
                raise DivergedError(
                    f"{name} changed by {largest / scale:.3g} in one round, "
                    f"out of the range of ±{limit / scale:.0f} that a sum of {contributors} updates can hold"
                )
            encoded[part] = scaled
        return encoded

    def apply_average(self, state: State, total: Integers, contributors: int) -> State:
        averaged = {}
        for name, part, scale in self._each_part():
            before = state[name]
            change = torch.from_numpy(total[part] / (scale * contributors)).view(before.shape)
            averaged[name] = before + change.round().to(before.dtype) if scale == 1 else (before + change).to(before)
        return averaged

    def _each_part(self) -> Iterator[tuple[str, slice, int]]:
        return ((name, part, scale) for name, (part, scale) in self._parts.items())
