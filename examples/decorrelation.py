"""A client defence after NoPeek (Vepakomma et al., 2020): activations should not mirror the images' distances.

splitrange run --set defence.client=examples/decorrelation.py:Decorrelation --set defence.decorrelation=0.5
"""

import torch
from pydantic import Field

from splitrange.defences.client import ClientDefence
from splitrange.settings.section import Section


class Decorrelation(ClientDefence):
    class Options(Section):
        decorrelation: float = Field(0.1, ge=0)

    def loss(self, step, activation):
        alike = torch.cosine_similarity(centred_distances(step.images), centred_distances(activation), dim=0)
        return self.options.decorrelation * alike


def centred_distances(batch):
    rows = batch.float().flatten(1)
    distances = torch.cdist(rows, rows)
    return (distances - distances.mean(0) - distances.mean(1, keepdim=True) + distances.mean()).flatten()
