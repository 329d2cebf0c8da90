"""An attack that makes no images: it sends random activations, and matches the replies.

splitrange run --set attack.name=examples/random_activations.py:RandomActivations --set attack.spread=0.5
"""

import torch
from pydantic import Field

from splitrange.data.batches import Batch
from splitrange.extraction.attack import ExtractionAttack
from splitrange.extraction.matcher import GradientMatcher
from splitrange.models.halves import activation_shape
from splitrange.settings.section import Section


class RandomActivations(ExtractionAttack):
    class Options(Section):
        spread: float = Field(1.0, gt=0)

    def __init__(self, options, knowledge):
        super().__init__(options, knowledge)
        self.matcher = GradientMatcher(knowledge)

    def next_query(self):
        spec, size, move = self.knowledge.spec, self.knowledge.train.batch_size, self.knowledge.compute.move
        noise = self.options.spread * torch.randn(size, *activation_shape(spec))
        return Batch(move(noise.relu()), move(torch.randint(spec.classes, (size,))))

    def activate(self, query, client_half):
        return query.images

    def learn(self, query, activation, gradient):
        if gradient is not None:
            self.matcher.step(activation, query.labels, gradient, label_weights=0, lr=1e-3)

    def surrogate(self):
        return self.matcher.surrogate

    def state_dict(self):
        return self.matcher.state_dict()

    def load_state_dict(self, state):
        self.matcher.load_state_dict(state)
