"""The ways to fill a query: with generated images, real ones, or both."""

from collections.abc import Callable

import torch
from torch import Tensor

from splitrange.data.batches import Batch, BatchStream
from splitrange.extraction.pool import GeneratorPool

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
