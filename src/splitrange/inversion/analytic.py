"""The analytic attack: a first linear layer's weight gradient is its bias gradient times the image."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from splitrange.inversion.attack import USUAL_CONTRAST, InversionAttack, Reconstruction
from splitrange.inversion.evidence import Evidence
from splitrange.inversion.labels import recover_labels

_SWEEPS = 20


class Analytic(InversionAttack):
    def reconstruct(self, evidence: Sequence[Evidence], on_progress: Callable[[float], None]) -> Reconstruction:
        images = torch.stack([self._solve(it) for it in evidence])[:, None]
        if self.knowledge.spec.is_split:
            return Reconstruction(images, torch.full((len(evidence), 1), -1))
        return Reconstruction(images, torch.stack([recover_labels(it, 1) for it in evidence]))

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
