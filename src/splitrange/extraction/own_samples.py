"""What a thief makes of its own images with no query, besides Train-ME."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.learner import SurrogateLearner, falling
from splitrange.models.halves import build_halves
from splitrange.ridge import ridge_coefficients
from splitrange.seeds import derive_seed
from splitrange.settings.attack_options import OfflineOptions

_MOST_ROWS, _MOST_VALUES = 2048, 2**27
_RIDGE = 0.3


def starting_model(knowledge: AttackerKnowledge) -> nn.Sequential:
    """Both halves, from random or public weights."""
    with knowledge.compute.seeded(derive_seed(knowledge.seed, "alone")):
        halves = build_halves(knowledge.spec.undefended())
    for half in halves:
        half.load_state_dict(knowledge.public_weights, strict=False)
    return nn.Sequential(*map(knowledge.compute.place, halves)).requires_grad_()


def train_alone(knowledge: AttackerKnowledge, options: OfflineOptions) -> nn.Module:
    """The whole model, by Train-ME's recipe, with nothing from the federation."""
    samples = knowledge.samples
    assert samples is not None
    model, lr = starting_model(knowledge), options.offline_lr_share * knowledge.train.first_lr
    SurrogateLearner(knowledge, model).fit(
        nn.Identity(), lambda: samples.draw(knowledge.train.batch_size), falling(lr, options.offline_steps)
    )
    return model.eval()


@torch.no_grad()
def fit_linear_head(knowledge: AttackerKnowledge, half: nn.Module) -> nn.Module:
    samples = knowledge.samples
    assert samples is not None
    rows: list[Tensor] = []
    labels: list[Tensor] = []
    wanted = min(_MOST_ROWS, 8 * len(samples))
    while sum(map(len, rows)) < wanted and sum(it.numel() for it in rows) < _MOST_VALUES:
        batch = samples.draw(knowledge.train.batch_size)
        rows.append(half(batch.images).float().flatten(1))
        labels.append(batch.labels)
    features, targets = torch.cat(rows), one_hot(torch.cat(labels), knowledge.spec.classes).double()
    features -= (centre := features.mean(0))
    coefficients = ridge_coefficients(features @ features.T, targets - targets.mean(0), _RIDGE)
    head = nn.Linear(features.shape[1], knowledge.spec.classes, device=features.device)
    head.weight.copy_(coefficients.T @ features)
    head.bias.copy_(targets.mean(0) - head.weight @ centre)
    return nn.Sequential(nn.Flatten(), head)
