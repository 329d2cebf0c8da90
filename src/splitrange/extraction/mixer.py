"""ProperMix: a share of another image, added to make a query harder without changing its label."""

import numpy as np
from torch import Tensor


class ProperMix:
    def __init__(self, alpha: tuple[float, float], random: np.random.Generator) -> None:
        self._alpha = alpha
        self._random = random

    def __call__(self, synthetic: Tensor, other: Tensor) -> Tensor:
        return (synthetic + self._random.uniform(*self._alpha) * other.detach()).clamp(-1, 1)


def unmixed(synthetic: Tensor, other: Tensor) -> Tensor:
    return synthetic
