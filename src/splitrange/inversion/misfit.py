"""How far candidates' gradients are from the evidence. Everything is (updates, weights), or (updates,)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from splitrange.evidence import Evidence, GradientEvidence

_TINY = 1e-12
# The mean of √(1 + z²) for a standard normal z: what noise alone leaves of a misfit, in deviations.
_NOISE_MISFIT = 1.3545


def stacked(evidence: Sequence[Evidence], field: Callable[[GradientEvidence], Tensor]) -> Tensor:
    rows = [[field(reading).expand_as(reading.value).flatten() for reading in it.gradients.values()] for it in evidence]
    return torch.stack([torch.cat(row) for row in rows])


class CosineMisfit:
    """One minus the cosine, as Geiping et al. have it."""

    def __init__(self, evidence: Sequence[Evidence]) -> None:
        observed = stacked(evidence, lambda it: it.value)
        self._direction = observed / observed.norm(dim=1, keepdim=True)

    def __call__(self, gradient: Tensor) -> Tensor:
        misfit: Tensor = 1 - (gradient * self._direction).sum(1) / gradient.norm(dim=1).clamp(min=_TINY)
        return misfit


class BoundedMisfit:
    """The mean distance from each entry to the nearest value that the evidence allows, whatever the candidate's scale.

    Absolute distances let the search ignore the few entries whose gates are still wrong.
    """

    def __init__(self, evidence: Sequence[Evidence]) -> None:
        magnitude = stacked(evidence, lambda it: (it.value.abs() + it.at_least).mean())
        # Halfway to giving every tensor the same say: gradients differ by orders of magnitude between layers.
        weight = (magnitude + 0.01 * magnitude.mean(1, keepdim=True)).rsqrt()
        weight /= (magnitude * weight).mean(1, keepdim=True)
        known, value = stacked(evidence, lambda it: it.known), stacked(evidence, lambda it: it.value) * weight
        at_most = stacked(evidence, lambda it: it.at_most) * weight
        at_least = stacked(evidence, lambda it: it.at_least) * weight
        variance = stacked(evidence, lambda it: it.noise) * weight.square() * known
        self._weight = weight
        self._lowest, self._highest = value.where(known, -at_most), value.where(known, at_most)
        self._at_least = at_least if at_least.any() else None
        self._variance = variance + _TINY if variance.any() else None
        self.of_noise_alone = _NOISE_MISFIT * variance.sqrt().mean(1)
        # A candidate is scaled to the same energy, counting an entry that is not known only up to its lower bound.
        self._counted_up_to = None if known.all() else at_least.where(~known, torch.inf)
        energy = (value.square() + at_least.square()).sum(1, keepdim=True)
        self._energy = (energy - variance.sum(1, keepdim=True)).maximum(0.01 * energy)
        self._scale = torch.ones_like(energy)

    def __call__(self, gradient: Tensor) -> Tensor:
        candidate = counted = gradient * self._weight
        if self._counted_up_to is not None:
            limit = self._counted_up_to / self._scale  # the last step's, which settles as the search does
            counted = candidate.clamp(-limit, limit)
        scale = (self._energy / (counted.square().sum(1, keepdim=True) + _TINY)).sqrt()
        candidate, self._scale = candidate * scale, scale.detach()
        nearest = candidate.detach().clamp(self._lowest, self._highest)
        if self._at_least is not None:
            nearest = nearest.abs().maximum(self._at_least).copysign(nearest)
        distance = candidate - nearest
        # Within the noise, distances count squared.
        return (distance.abs() if self._variance is None else (distance * distance + self._variance).sqrt()).mean(1)


def statistics_misfit(candidate: dict[str, Tensor], observed: dict[str, Tensor]) -> Tensor:
    """Of batch norm's means, in deviations, and of its variances, as ratios."""
    misfits = []
    for name in observed:
        if name.endswith("running_var"):
            variance, its_mean = observed[name].abs() + 1e-5, name.removesuffix("var") + "mean"
            shift = (candidate[its_mean] - observed[its_mean]) * variance.rsqrt()
            misfits.append((shift.abs() + ((candidate[name] + 1e-5) / variance).log().abs()).mean(1))
    return torch.stack(misfits).mean(0)
