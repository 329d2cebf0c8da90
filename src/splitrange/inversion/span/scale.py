"""The factor that batch norm hides: how far an image lies from the data set's mean colour."""

import torch
from torch import Tensor

from splitrange.data.batches import Standardiser
from splitrange.evidence import Evidence
from splitrange.inversion.span.prefix import Prefix

# The share of the values that a fit's noise may have pushed out of range.
_OUTLIERS = 0.001
# Beyond this share, the variances are noisy or the images are wrong.
_MOST_UNEXPLAINED = 0.1


def filling_the_range(batches: Tensor, standardiser: Standardiser) -> Tensor:
    """Nearly every photograph has a pixel close to black or to white. `batches` is (batches, images, ...)."""
    darkest, brightest = (standardiser.to_inputs(batches.new_tensor(level)) for level in (0, 255))
    # Where the mean colour is itself black or white, only the other end is a bound.
    reach = torch.maximum(batches / brightest.clamp(min=0.1), batches / darkest.clamp(max=-0.1)).flatten(1)
    extreme = reach.topk(1 + int(_OUTLIERS * reach.shape[1])).values[:, -1]
    return batches / extreme.clamp(min=1e-12).view(-1, 1, 1, 1, 1)


def matching_the_variances(batches: Tensor, evidence: Evidence, prefix: Prefix) -> Tensor | None:
    """The first batch norm's variances, if they are seen, are linear in the squares of the contributors' factors."""
    name = prefix.first_batch_norm
    if (observed := evidence.statistics.get(f"{name}.running_var")) is None:
        return None
    variances = torch.stack([prefix.input_of(name, batch).var((0, 2, 3)) for batch in batches], 1) / len(batches)
    squares = torch.linalg.pinv(variances) @ observed
    is_explained = (squares > 0).all() and (variances @ squares - observed).norm() < _MOST_UNEXPLAINED * observed.norm()
    return batches * squares.sqrt().view(-1, 1, 1, 1, 1) if is_explained else None
