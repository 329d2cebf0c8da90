"""Soteria (Sun et al., CVPR 2021): one linear layer's gradient loses the features that say most about the image."""

import math

import torch
from torch import Tensor, nn

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.defences.client import ClientDefence, Step
from splitrange.evidence import Evidence
from splitrange.settings.defence_options import SoteriaOptions

_FEATURE_OFFSET = 0.1
# Random directions for an estimate, over the whole batch. Scores are sums over it, so their errors average out.
_DIRECTIONS = 128
_NUDGE = 1e-4


class Soteria(ClientDefence):
    needs = CLIENT_DEFENCES["soteria"].needs
    Options = SoteriaOptions
    options: SoteriaOptions

    def on_gradients(self, step: Step) -> None:
        _, layer = _last_linear(step.half)
        measure = _exact if len(step.images) <= self.options.soteria_exact_batch else _estimated
        features, sensitivity = measure(step.half, step.images.detach().float())
        scores = (sensitivity / (features + _FEATURE_OFFSET)).sum(0)
        assert layer.weight.grad is not None
        layer.weight.grad[:, scores.argsort(stable=True)[: self._pruned(layer)]] = 0

    def disclose(self, evidence: Evidence, half: nn.Module, lr: float) -> None:
        name, layer = _last_linear(half)
        reading = evidence.gradients[f"{name}.weight"]
        is_blank = (reading.value.abs() + reading.at_least <= 4 * reading.noise.sqrt()).all(0)
        # Features that are off score 0 and go first. If there are more of them than Soteria takes, it took no others.
        if reading.noise.any() or not reading.known.all() or is_blank.sum() <= self._pruned(layer):
            reading.forget(is_blank)

    def _pruned(self, layer: nn.Linear) -> int:
        return round(self.options.soteria_share * layer.in_features)


def _last_linear(half: nn.Module) -> tuple[str, nn.Linear]:
    return [(name, layer) for name, layer in half.named_modules() if isinstance(layer, nn.Linear)][-1]


def _features(half: nn.Module, images: Tensor) -> Tensor:
    """What enters the last linear layer, as (batch, features). The running statistics stay as they are."""
    entered: list[Tensor] = []
    state = {name: it.detach() for name, it in half.named_parameters()}
    state |= {name: it.clone() for name, it in half.named_buffers()}
    with _last_linear(half)[1].register_forward_pre_hook(lambda layer, inputs: entered.append(inputs[0])):
        torch.func.functional_call(half, state, images)
    return entered[0]


def _exact(half: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """The features r, and ‖∂r/∂x‖ of each for each image x."""
    features = _features(half, images.requires_grad_())
    norms = features.new_zeros(features.shape)
    for index in features.any(0).nonzero().flatten().tolist():
        (gradient,) = torch.autograd.grad(features[:, index].sum(), images, retain_graph=True)
        norms[:, index] = gradient.flatten(1).norm(dim=1)
    return features.detach(), norms


@torch.no_grad()
def _estimated(half: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """A slope along a random direction has the squared norm as its variance, for every feature at once.

    Differences take a third of the time of forward-mode derivatives, and are within a few percent of them.
    """
    directions = images.new_empty(math.ceil(_DIRECTIONS / len(images)), *images.shape).normal_()

    def features_at(place: Tensor) -> Tensor:
        with torch.random.fork_rng([images.device] * images.is_cuda):  # each pass must have the same dropout
            return _features(half, place)

    features = features_at(images)
    slopes = torch.stack([features_at(images + _NUDGE * it) - features for it in directions]) / _NUDGE
    return features, slopes.square().mean(0).sqrt()
