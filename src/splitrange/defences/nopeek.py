"""NoPeek (Vepakomma et al., 2020): a loss on the distance correlation between a batch's images and activations."""

import torch
from torch import Tensor

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.defences.client import ClientDefence, Step
from splitrange.settings.defence_options import NoPeekOptions


class NoPeek(ClientDefence):
    needs = CLIENT_DEFENCES["nopeek"].needs
    Options = NoPeekOptions
    options: NoPeekOptions

    def loss(self, step: Step, activation: Tensor) -> Tensor:
        return self.options.nopeek_weight * distance_correlation(step.images, activation)


def distance_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Of two batches, from 0 to 1 (Székely et al., 2007)."""
    squared = torch.cosine_similarity(_centred_distances(first), _centred_distances(second), dim=0)
    return squared.clamp(min=1e-12).sqrt()


def _centred_distances(batch: Tensor) -> Tensor:
    rows = batch.float().flatten(1)
    distances = torch.cdist(rows, rows)
    return (distances - distances.mean(0) - distances.mean(1, keepdim=True) + distances.mean()).flatten()
