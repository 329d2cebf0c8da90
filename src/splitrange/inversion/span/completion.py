"""The span of the rows of a matrix of known rank, some of whose entries are hidden."""

import torch
from torch import Tensor

_MOST_SWEEPS, _EXACT = 100, 2e-4
# The sweeps use only the least hidden columns, which is quicker and surer.
_COLUMNS_A_RANK = 8
# A sweep that leaves more than this share of the residual has reached the noise, or a dead end.
_STALLED = 0.99
_GRAM_VALUES = 2**23


def row_span(matrix: Tensor, known: Tensor, rank: int) -> Tensor:
    """An orthonormal basis, (columns, rank), by alternating least squares. `matrix` is 0 where it is not `known`."""
    # Rows differ widely in size, and the small ones are the least hidden.
    matrix = matrix / matrix.norm(dim=1, keepdim=True).clamp(min=1e-30)
    if known.all():
        return _leading_rows(matrix, rank)
    weights = known.to(matrix)
    clearest = weights.sum(0).argsort(descending=True, stable=True)[: _COLUMNS_A_RANK * rank]
    left = _column_span(matrix[:, clearest], weights[:, clearest], rank)
    basis: Tensor = torch.linalg.qr(_coefficients(matrix.T, weights.T, left)).Q
    return basis


def _leading_rows(matrix: Tensor, rank: int) -> Tensor:
    basis: Tensor = torch.linalg.svd(matrix.T.double(), full_matrices=False).U[:, :rank].to(matrix)
    return basis


def _column_span(matrix: Tensor, weights: Tensor, rank: int) -> Tensor:
    right, residual = _leading_rows(matrix, rank), torch.inf
    for _ in range(_MOST_SWEEPS):
        left: Tensor = torch.linalg.qr(_coefficients(matrix, weights, torch.linalg.qr(right).Q)).Q
        right = _coefficients(matrix.T, weights.T, left)
        before, residual = residual, float(((left @ right.T - matrix) * weights).norm() / matrix.norm())
        if not _EXACT < residual < _STALLED * before:
            break
    return left


def _coefficients(matrix: Tensor, weights: Tensor, basis: Tensor) -> Tensor:
    """For each row, the combination of the basis that is nearest to it in the entries that have weight."""
    rank = basis.shape[1]
    step = max(1, _GRAM_VALUES // rank**2)
    damping = 1e-6 * torch.eye(rank, device=basis.device)
    solved = []
    for rows, their_weights in zip(matrix.split(step), weights.split(step), strict=True):
        grams = damping.flatten().repeat(len(rows), 1)
        for part, columns in zip(basis.split(step), their_weights.split(step, 1), strict=True):
            grams.addmm_(columns, (part[:, :, None] * part[:, None]).flatten(1))
        solved.append(torch.linalg.solve_ex(grams.view(-1, rank, rank), rows @ basis).result)
    return torch.cat(solved).nan_to_num(0, 0, 0)
