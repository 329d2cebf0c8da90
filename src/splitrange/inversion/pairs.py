"""Proxy images beside their activations, and the decoders that need no training but these."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from splitrange.ridge import ridge_coefficients

_LINEAR_RIDGES, _GAUSSIAN_RIDGES = (0.01, 0.3, 10), (0.1, 2)
# The mean of so many images is within 0.1 dB of the best that more could give.
_FEWEST_MATCHES = 48
_LONGEST_CODE = 256
# How much an image of another label counts, beside one of the same.
_OTHER_LABEL = 0.25

# From activations and labels to images.
Guess = Callable[[Tensor, Tensor], Tensor]


class Pairs(NamedTuple):
    activations: Tensor
    labels: Tensor
    images: Tensor

    @classmethod
    def joined(cls, parts: Iterable[Pairs]) -> Pairs:
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def at(self, places: Tensor | slice) -> Pairs:
        return Pairs(*(part[places] for part in self))


def look_up(parts: Sequence[Pairs], activations: Tensor, labels: Tensor) -> Tensor | None:
    """If many proxy images give just what each victim sent, their mean is the guess with the least squared error."""
    if activations[0].numel() > _LONGEST_CODE:
        return None
    pairs, guesses = Pairs.joined(parts), []
    for activation, label in zip(activations, labels, strict=True):
        matches = (pairs.activations == activation).flatten(1).all(1) & (pairs.labels == label)
        if matches.sum() < _FEWEST_MATCHES:
            return None
        guesses.append(pairs.images[matches].mean(0))
    return torch.stack(guesses)


def kernel_decoders(pairs: Pairs, averages: Tensor, bounds: Sequence[Tensor]) -> Iterator[Guess]:
    """Ridge regression of what each image adds to its label's average, as linear and under a Gaussian kernel.

    Convolutions need each value in its place. These do as well after any fixed shuffle or rotation, and the second
    also reads a code in the light of the label.
    """
    features = pairs.activations.flatten(1).float()
    features = features - (centre := features.mean(0))
    differences, width = (pairs.images - averages[pairs.labels]).flatten(1), features.square().sum(1).mean() + 1e-12

    def linear(others: Tensor, labels: Tensor) -> Tensor:
        return features @ others.T

    def gaussian(others: Tensor, labels: Tensor) -> Tensor:
        nearness = (-torch.cdist(features, others).square() / width).exp()
        return nearness * torch.where(pairs.labels[:, None] == labels, 1, _OTHER_LABEL)

    def guess(kernel: Guess, gram: Tensor, strength: float, activations: Tensor, labels: Tensor) -> Tensor:
        # The kernel is symmetric, so this solves for a few images and not for every pixel.
        shares = ridge_coefficients(gram, kernel(activations.flatten(1).float() - centre, labels), strength)
        return (averages[labels] + (shares.T @ differences).view(averages[labels].shape)).clamp(*bounds)

    for kernel, strengths in ((linear, _LINEAR_RIDGES), (gaussian, _GAUSSIAN_RIDGES)):
        gram = kernel(features, pairs.labels)
        yield from (partial(guess, kernel, gram, it) for it in strengths)
