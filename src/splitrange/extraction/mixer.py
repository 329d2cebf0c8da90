"""ProperMix: a share of another image, added to make a query harder without changing its label."""

import numpy as np
from torch import Tensor

from splitrange.checkpoint import StateDict


class ProperMix:
    def __init__(self, alpha: tuple[float, float], random: np.random.Generator) -> None:
        self._alpha = alpha
        self._random = random

    def __call__(self, synthetic: Tensor, other: Tensor) -> Tensor:
        return (synthetic + self._random.uniform(*self._alpha) * other.detach()).clamp(-1, 1)

    def state_dict(self) -> StateDict:
        return {"random": self._random.bit_generator.state}

    def load_state_dict(self, state: StateDict) -> None:
        self._random.bit_generator.state = state["random"]


def unmixed(synthetic: Tensor, other: Tensor) -> Tensor:
    return synthetic
