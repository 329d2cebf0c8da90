"""What the aggregator can tell of the gradient behind one update."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass
class GradientEvidence:
    """Of one tensor, in its shape.

    Where `known`, the truth is `value` but for Gaussian noise of variance `noise`. Elsewhere `value` is 0, and the
    truth's magnitude is between `at_least` and `at_most`. The last three may be single numbers.
    """

    value: Tensor
    known: Tensor
    noise: Tensor
    at_least: Tensor
    at_most: Tensor

    @classmethod
    def at_face_value(cls, value: Tensor) -> Self:
        zero = value.new_zeros(())
        return cls(value, torch.ones_like(value, dtype=torch.bool), zero, zero, zero + torch.inf)

    def forget(self, where: Tensor, at_least: float = 0, at_most: float = torch.inf) -> None:
        """Replaces the known values among `where` with bounds."""
        where = where & self.known
        self.value, self.known = self.value * ~where, self.known & ~where
        if at_least:
            self.at_least = torch.where(where, at_least, self.at_least)
        if at_most < torch.inf:
            self.at_most = torch.where(where, at_most, self.at_most)


@dataclass
class Evidence:
    """`gradients` is by parameter. `statistics` is by buffer: the batch's own mean or variance, where that is seen.

    Both are the mean over the batches of that many `contributors`, each with a batch norm of its own.
    """

    gradients: dict[str, GradientEvidence]
    statistics: dict[str, Tensor]
    contributors: int = 1

    @property
    def tells_something(self) -> bool:
        return any(reading.value.any() or reading.at_least.any() for reading in self.gradients.values())

    def add_noise(self, deviation: float) -> None:
        for reading in self.gradients.values():
            reading.noise = reading.noise + deviation**2
