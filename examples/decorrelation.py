"""A client defence after NoPeek (Vepakomma et al., 2020): activations should not mirror the images' distances.

splitrange run --set defence.client=examples/decorrelation.py:Decorrelation --set defence.decorrelation=0.5
"""

from pydantic import Field

from splitrange.defences.client import ClientDefence
from splitrange.defences.nopeek import distance_correlation
from splitrange.settings.section import Section


class Decorrelation(ClientDefence):
    class Options(Section):
        decorrelation: float = Field(0.1, ge=0)

    def loss(self, step, activation):
        return self.options.decorrelation * distance_correlation(step.images, activation) ** 2
