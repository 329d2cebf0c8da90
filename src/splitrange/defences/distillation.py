"""Fitting a bottleneck into a trained model, whose answers it learns to keep. The model's weights do not change."""

import math
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch.optim import AdamW

from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.defences.activation import layers_of
from splitrange.models.defence_layers import Encoder, Expander
from splitrange.models.halves import Halves
from splitrange.optimisers import take_step, warm_cosine

_BATCH, _MOST_KEPT_VALUES = 64, 2**28
# The halves cost far more than the encoder, so it learns from each of their outputs this often.
_USES = 8
_ENCODER_LR, _DROPOUT = 5e-3, 0.1
_EXPANDER_LR, _EXPANDER_SHARE = 0.02, 0.1


class _Examples(NamedTuple):
    activations: Tensor
    answers: Tensor


def distil(target: Halves, encoder: Encoder, images: BatchStream, steps: int, compute: Compute) -> None:
    for half in target:
        compute.place(half).eval().requires_grad_(False)
    (expander,) = (layer for layer in target.server.modules() if isinstance(layer, Expander))
    examples = _examples(target, expander, images, math.ceil(steps / _USES), compute)
    # Any other defence's layer comes before the encoder.
    before = nn.Sequential(*takewhile(lambda layer: layer is not encoder, layers_of(target.client)))

    def encoder_loss() -> Tensor:
        activations, answers = _mixed(examples)
        return cross_entropy(encoder.classify(encoder.unrounded(dropout(before(activations), _DROPOUT))), answers)

    _train(encoder, encoder_loss, steps, _ENCODER_LR, compute)
    with torch.no_grad():
        codes = torch.cat([encoder(before(part)) for part in examples.activations.split(_BATCH)])
    _fit_expander(target.server, expander, codes, examples, math.ceil(_EXPANDER_SHARE * steps), compute)


@torch.no_grad()
def _examples(target: Halves, expander: Expander, images: BatchStream, batches: int, compute: Compute) -> _Examples:
    """The undefended model's activations and answers: of each image as it is, and then changed a little."""
    layers, parts, kept_values = layers_of(target.client), list[_Examples](), 0
    layers.is_on = False
    while len(parts) < batches and kept_values < _MOST_KEPT_VALUES:
        batch = images.at(images.draw_places(_BATCH), augmented=len(parts) * _BATCH >= len(images))
        with compute.autocast():
            activations = target.client(batch.images)
            # The expander's output is replaced, so that the server half is given the activation itself.
            with expander.register_forward_hook(lambda *_, it=activations: it):
                logits = target.server(activations.new_zeros(_BATCH, expander.weight.shape[1]))
        parts.append(_Examples(activations.float(), logits.float().softmax(1)))
        kept_values += activations.numel()
    layers.is_on = True
    return _Examples(*map(torch.cat, zip(*parts, strict=True)))


def _mixed(examples: _Examples) -> _Examples:
    """A batch under mixup, without which the encoder learns a few thousand examples by heart."""
    first, second = torch.randint(len(examples.answers), (2, _BATCH))
    share = float(torch.rand(()) ** 2 / 2)
    return _Examples(*(part[first].lerp(part[second], share) for part in examples))


def _fit_expander(
    server: nn.Module, expander: Expander, codes: Tensor, examples: _Examples, steps: int, compute: Compute
) -> None:
    """It starts as the least-squares guess of the activation, and then learns to give each code's mean answer."""
    centre, rows = codes.mean(0), examples.activations.flatten(1)
    centred = codes - centre
    gram = centred.T @ centred + torch.eye(len(centre), device=codes.device)
    expander.weight.copy_(torch.linalg.solve(gram, centred.T @ rows).T)
    expander.bias.copy_(rows.mean(0) - expander.weight @ centre)
    distinct, places, counts = codes.unique(dim=0, return_inverse=True, return_counts=True)
    answers = examples.answers.new_zeros(len(distinct), examples.answers.shape[1]).index_add(
        0, places, examples.answers
    )
    answers /= counts[:, None]

    def loss() -> Tensor:
        chosen = places[torch.randint(len(places), (_BATCH,))] if len(distinct) > _BATCH else slice(None)
        return cross_entropy(server(distinct[chosen]).float(), answers[chosen])

    _train(expander, loss, steps, _EXPANDER_LR * float(rows.std()) / math.sqrt(len(centre)), compute)


def _train(layer: nn.Module, loss: Callable[[], Tensor], steps: int, lr: float, compute: Compute) -> None:
    optimiser = AdamW(layer.train().requires_grad_().parameters(), weight_decay=0.05, fused=True)
    for step in range(steps):
        with compute.autocast():
            value = loss()
        value.backward()
        take_step(optimiser, lr * warm_cosine((step + 0.5) / steps))
    layer.eval()
