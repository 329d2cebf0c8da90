"""Reading a batch's labels off the classifier's gradient (after Zhao et al., 2020, and Wainakh et al., 2022)."""

import torch
from torch import Tensor, nn

from splitrange.evidence import Evidence


def ends_in_classifier(half: nn.Module, classes: int) -> bool:
    """Whether its last weights are a linear classifier's and its bias, which the other functions here suppose."""
    shapes = [it.shape for it in half.parameters()][-2:]
    return [(len(it), it[:1]) for it in shapes] == [(2, (classes,)), (1, (classes,))]


def shows_labels(evidence: Evidence) -> bool:
    return bool((_visible_rows(evidence) < 0).any())


def _visible_rows(evidence: Evidence) -> Tensor:
    *_, weight, bias = evidence.gradients.values()
    return weight.value.sum(1) + bias.value


def recover_labels(evidence: Evidence, count: int) -> Tensor:
    """The features are never negative, so a class's row is negative only if the class is in the batch."""
    *_, weight, bias = evidence.gradients.values()
    visible = _visible_rows(evidence)
    # An entry that was hidden for its size has its row's sign. A row that is hidden whole is most likely the label's.
    rows = visible + weight.at_least.expand_as(weight.value).sum(1) * torch.where(visible > 0, 1, -1)
    if bias.known.all() and bias.value.any() and not bias.noise.any():
        rows = bias.value.clone()
    # What one image takes off its row. Negative rows have a label each, before any row has two.
    impact = -rows.clamp(max=0).sum() / count * (1 + 1 / len(rows))
    labels: list[int] = [label for label in rows.argsort()[:count].tolist() if rows[label] < 0]
    rows[labels] += impact
    while len(labels) < count:
        labels.append(int(rows.argmin()))
        rows[labels[-1]] += impact
    return torch.tensor(labels, device=rows.device)
