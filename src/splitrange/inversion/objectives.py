"""What the naive and the adaptive attacker minimise. Images are (batch, updates, channels, size, size)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from splitrange.evidence import Evidence
from splitrange.inversion.attack import USUAL_CONTRAST
from splitrange.inversion.misfit import BoundedMisfit, CosineMisfit, statistics_misfit
from splitrange.inversion.replica import Candidate

_COLOUR_WEIGHT = 2
_STATISTICS_WEIGHT = 0.1
_LEAST_PRIOR_SHARE = 0.3


def total_variation(images: Tensor) -> Tensor:
    return images.diff(dim=-1).abs().mean((0, 2, 3, 4)) + images.diff(dim=-2).abs().mean((0, 2, 3, 4))


def roughness(images: Tensor) -> Tensor:
    """Photographs have far fewer edges in colour than in brightness."""
    return total_variation(images) + _COLOUR_WEIGHT * total_variation(images - images.mean(2, keepdim=True))


class NaiveObjective:
    def __init__(self, evidence: Sequence[Evidence], tv: float) -> None:
        self._misfit = CosineMisfit(evidence)
        self._tv = tv

    def __call__(self, images: Tensor, candidate: Candidate) -> Tensor:
        return self._misfit(candidate.gradient) + self._tv * total_variation(images)


class AdaptiveObjective:
    """The misfit's logarithm, so that the prior yields as the fit gets better, whatever the model."""

    def __init__(self, evidence: Sequence[Evidence], tv: float) -> None:
        self._misfit = BoundedMisfit(evidence)
        self._tv = tv
        self._statistics = {
            name: torch.stack([it.statistics[name] for it in evidence]) for name in evidence[0].statistics
        }

    def __call__(self, images: Tensor, candidate: Candidate) -> Tensor:
        misfit = self._misfit(candidate.gradient) + 1e-9
        # Noise leaves a misfit that no image removes, and that is no reason to smooth.
        prior_share = (1 - self._misfit.of_noise_alone / misfit.detach()).clamp(min=_LEAST_PRIOR_SHARE)
        objective = misfit.log() + self._tv * prior_share * roughness(images)
        if self._statistics:
            return objective + _STATISTICS_WEIGHT * statistics_misfit(candidate.statistics, self._statistics).log()
        if candidate.statistics:  # batch norm hides an image's contrast from the gradient
            contrast = (images.var((-1, -2)).mean((0, 2)) + 1e-9).sqrt()
            return objective + (contrast / USUAL_CONTRAST).log().square()
        return objective
