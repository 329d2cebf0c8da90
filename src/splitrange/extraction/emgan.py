"""EMGAN (Li et al., AAAI 2024): an early learner, MultiGAN and ProperMix."""

from functools import partial

import torch
from torch import Tensor, nn

from splitrange.data.batches import Batch
from splitrange.extraction.attack import AttackerKnowledge, ExtractionAttack
from splitrange.extraction.learner import SurrogateLearner
from splitrange.extraction.mixer import ProperMix, unmixed
from splitrange.extraction.pool import GeneratorPool
from splitrange.extraction.queries import generated_query, half_real_query
from splitrange.seeds import random_stream
from splitrange.settings.options import EmganOptions


class Emgan(ExtractionAttack):
    """Trains generators on the server's replies, and a surrogate on what they generate."""

    def __init__(self, options: EmganOptions, knowledge: AttackerKnowledge) -> None:
        self._options = options
        self._knowledge = knowledge
        self._pool = GeneratorPool(options, knowledge)
        self._learner = SurrogateLearner(knowledge)
        self._lr = knowledge.train.lr
        self._postponed_lrs: list[float] = []
        alpha = options.alpha_with_data if knowledge.samples else options.alpha_data_free
        mix = ProperMix(alpha, random_stream(knowledge.seed, "mix")) if options.mix else unmixed
        if knowledge.samples is None:
            self._draw = partial(generated_query, self._pool, mix)
        elif options.generators:
            self._draw = partial(half_real_query, self._pool, mix, knowledge.samples)
        else:
            self._draw = partial(knowledge.samples.draw)

    def begin_round(self, lr: float) -> None:
        self._lr = lr

    def next_query(self) -> Batch:
        return self._draw(self._knowledge.train.batch_size)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if self._options.early_learner:
            self._learner.step(activation, query.labels, self._lr)
        else:
            self._postponed_lrs.append(self._lr)
        if gradient is not None and self._options.use_replies:
            activation.backward(gradient)
            if self._options.generators:
                self._pool.step()

    def finish(self, client_half: nn.Module) -> None:
        """Without the early learner, the surrogate now takes the steps that it missed, at the rates that they had."""
        for lr in self._postponed_lrs:
            with torch.no_grad(), self._knowledge.compute.autocast():
                query = self.next_query()
                activation = client_half(query.images)
            self._learner.step(activation, query.labels, lr)

    def surrogate(self) -> nn.Module | None:
        return self._learner.surrogate if self._learner.steps else None

    def preview(self, classes: int) -> Tensor | None:
        return self._pool.preview(classes) if self._options.generators else None
