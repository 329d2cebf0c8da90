"""The ways to fill a query: with generated images, real ones, or both."""

from collections.abc import Callable

import torch
from torch import Tensor

from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch, BatchStream
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.mixer import MIXERS, ProperMix, unmixed
from splitrange.extraction.pool import GeneratorPool
from splitrange.seeds import random_stream
from splitrange.settings.attack_options import EmganOptions

Mixer = Callable[[Tensor, Tensor], Tensor]


def generated_query(pool: GeneratorPool, mix: Mixer, count: int) -> Batch:
    """The first half is mixed with the second, which goes as it is."""
    labels = pool.random_labels(count)
    first, second = pool.generate(labels).split([count // 2, count - count // 2])
    return Batch(torch.cat([mix(first, second[: len(first)]), second]), labels)


def half_real_query(pool: GeneratorPool, mix: Mixer, samples: BatchStream, count: int) -> Batch:
    """Half is real. Half is generated for the same labels, and mixed with other real images."""
    real = samples.draw(count - count // 2)
    labels = real.labels[: count // 2]
    mixed = mix(pool.generate(labels), samples.draw(len(labels)).images)
    return Batch(torch.cat([mixed, real.images]), torch.cat([labels, real.labels]))


class QuerySource:
    """EMGAN's queries, by its options and by whether the attacker has real images."""

    def __init__(self, options: EmganOptions, knowledge: AttackerKnowledge) -> None:
        count = options.generators
        self._pool = GeneratorPool(options, knowledge, count, options.generator_lr) if count else None
        self._samples, self._count = knowledge.samples, knowledge.train.batch_size
        alpha = options.alpha_with_data if knowledge.samples else options.alpha_data_free
        mixer = MIXERS[options.mixing](alpha, random_stream(knowledge.seed, "mix"))
        self._mix: Mixer = mixer if options.mix else unmixed

    def draw(self) -> Batch:
        if self._pool is None:
            assert self._samples is not None
            return self._samples.draw(self._count)
        if self._samples is None:
            return generated_query(self._pool, self._mix, self._count)
        return half_real_query(self._pool, self._mix, self._samples, self._count)

    def step(self) -> None:
        if self._pool:
            self._pool.step()

    def preview(self, rows: int, classes: int) -> Tensor | None:
        return self._pool.preview(rows, classes) if self._pool else None

    def state_dict(self) -> StateDict:
        return {
            "pool": self._pool and self._pool.state_dict(),
            "mix": self._mix.state_dict() if isinstance(self._mix, ProperMix) else None,
        }

    def load_state_dict(self, state: StateDict) -> None:
        if self._pool:
            self._pool.load_state_dict(state["pool"])
        if isinstance(self._mix, ProperMix):
            self._mix.load_state_dict(state["mix"])
