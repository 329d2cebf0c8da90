"""The analytic attack: a first linear layer's weight gradient is its bias gradient times the image."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from splitrange.catalogue import INVERSION_ATTACKS
from splitrange.evidence import Evidence
from splitrange.inversion.attack import USUAL_CONTRAST, InversionAttack, Reconstruction
from splitrange.inversion.labels import recover_labels
from splitrange.settings.section import Section

_SWEEPS = 20
# Rounding swamps a unit fainter than this share of the strongest. Images nearer than this, in deviations, are one.
_FAINTEST, _SAME = 1e-3, 0.1


class Analytic(InversionAttack):
    needs = INVERSION_ATTACKS["analytic"].needs
    Options = Section

    def reconstruct(self, evidence: Sequence[Evidence], on_progress: Callable[[float], None]) -> Reconstruction:
        count = evidence[0].contributors
        images = torch.stack([self._solve(it)[None] if count == 1 else self._separate(it) for it in evidence])
        if self.knowledge.spec.is_split:
            return Reconstruction(images, torch.full((len(evidence), count), -1))
        return Reconstruction(images, torch.stack([recover_labels(it, count) for it in evidence]))

    def _separate(self, evidence: Evidence) -> Tensor:
        """In an average, a unit that only one image switched on still gives that image, and all such units agree."""
        weight, bias, *_ = evidence.gradients.values()
        average, strongest = self.knowledge.average_image, bias.value.abs().max()
        is_on = bias.value.abs() > _FAINTEST * strongest
        candidates = torch.cat([weight.value[is_on] / bias.value[is_on, None], average.view(1, -1)])
        distances = torch.cdist(candidates.double(), candidates.double()).fill_diagonal_(torch.inf)
        disagreement, chosen = distances.amin(1), []
        for _ in range(evidence.contributors):
            chosen.append(best := int(disagreement.argmin()))
            disagreement[distances[best] < _SAME * math.sqrt(average.numel())] = disagreement[best] = torch.inf
        return candidates[chosen].view(-1, *average.shape)

    def _solve(self, evidence: Evidence) -> Tensor:
        """Fits the known entries as a product of a factor for each row and the image, by least squares in turn."""
        weight, bias, *_ = evidence.gradients.values()
        products, known, average = weight.value.double(), weight.known.double(), self.knowledge.average_image
        factors = products[:, products.square().sum(0).argmax()]
        for _ in range(_SWEEPS):
            image = (factors @ products / (factors.square() @ known)).nan_to_num(0)
            factors = (products @ image / (known @ image.square())).nan_to_num(0)
        if overlap := factors @ bias.value.double():
            image *= factors.square() @ bias.known.double() / overlap
        else:  # with every bias hidden, scale and sign are guesses
            image *= USUAL_CONTRAST / image.std().clamp(min=1e-30) * (image @ average.flatten().double()).sign()
        return image.float().where(factors.square() @ known > 0, average.flatten()).view_as(average)
