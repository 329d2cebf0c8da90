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
        buffers = [part for name, part in self._parts.items() if name not in weights]
        self._buffer_places = np.r_[slice(0), *(part.place for part in buffers)]
        self._buffer_scales = np.repeat([it.scale for it in buffers], [it.shape.numel() for it in buffers])

    def buffers(self) -> Mask:
        return self._where(lambda part: part.scale != WEIGHT_SCALE)

    def floating_point(self) -> Mask:
        return self._where(lambda part: part.scale != 1)

    def vectors_of(self, length: int) -> Mask:
        return self._where(lambda part: part.shape == (length,))

    def by_name(self, vector: Tensor) -> dict[str, Tensor]:
        return {name: vector[part.place].view(part.shape) for name, part in self._parts.items()}

    def update(self, before: State, after: State) -> Update:
        update = np.empty(self.values, np.float32)
        for name, (part, shape, _) in self._parts.items():
            np.subtract(after[name].numpy(force=True), before[name].numpy(force=True), out=update[part].reshape(shape))
        return update

    def encode(self, update: Update, contributors: int) -> Integers:
        return self.in_steps(update, contributors).astype(np.int64)

    def in_steps(self, update: Update, contributors: int) -> Update:
        """Whole numbers, in half the memory of integers. Refuses any that could wrap a slot in the sum."""
        limit = PLAIN_MODULUS // 2 // contributors
        with np.errstate(over="ignore"):
            steps: Update = update * WEIGHT_SCALE  # exact, as a scale is a power of two
            steps[self._buffer_places] = update[self._buffer_places] * self._buffer_scales
        if not max(float(steps.max(initial=0)), -float(steps.min(initial=0))) <= limit:  # also true of NaN
            self._blame(update, limit, contributors)
        np.rint(steps, out=steps)
        return steps

    def _blame(self, update: Update, limit: int, contributors: int) -> None:
        for name, (part, _, scale) in self._parts.items():
            if not (largest := float(np.abs(update[part]).max(initial=0))) * scale <= limit:
                raise DivergedError(
                    f"{name} changed by {largest:.3g} in one round, "
                    f"out of the range of ±{limit / scale:.0f} that a sum of {contributors} updates can hold"
                )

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
