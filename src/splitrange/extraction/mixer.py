"""ProperMix: a share of another image, added to make a query harder without changing its label."""

import numpy as np
from torch import Tensor

from splitrange.checkpoint import StateDict


class ProperMix:
    def __init__(self, alpha: tuple[float, float], random: np.random.Generator) -> None:
        self._alpha = alpha
        self._random = random

    def __call__(self, synthetic: Tensor, other: Tensor) -> Tensor:
        return self.mixed(synthetic, other.detach(), self._random.uniform(*self._alpha))

    @staticmethod
    def mixed(synthetic: Tensor, other: Tensor, alpha: float) -> Tensor:
        return (synthetic + alpha * other).clamp(-1, 1)

    def state_dict(self) -> StateDict:
        return {"random": self._random.bit_generator.state}

    def load_state_dict(self, state: StateDict) -> None:
        self._random.bit_generator.state = state["random"]


class Mixup(ProperMix):
    """The paper's point of comparison. Past an α of a half, the other image's class wins."""

    @staticmethod
    def mixed(synthetic: Tensor, other: Tensor, alpha: float) -> Tensor:
        return synthetic.lerp(other, alpha)


MIXERS = {"proper": ProperMix, "mixup": Mixup}


def unmixed(synthetic: Tensor, other: Tensor) -> Tensor:
    return synthetic
