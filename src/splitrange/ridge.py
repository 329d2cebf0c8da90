"""Ridge regression with more features than rows. It has no learning rate that could be wrong for them."""

import torch
from torch import Tensor


def ridge_coefficients(kernel: Tensor, targets: Tensor, strength: float) -> Tensor:
    """One row for each example. `kernel` is of centred features, and `strength` a share of their total variance."""
    damped = kernel.to(torch.float64, copy=True)
    damped.diagonal().add_(strength * damped.diagonal().mean() + 1e-12)
    coefficients: Tensor = torch.linalg.solve(damped, targets.double()).float()
    return coefficients
