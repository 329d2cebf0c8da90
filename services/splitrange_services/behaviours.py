"""From a client's setup to what decides its queries."""

import numpy as np
from torch import Tensor

from splitrange.catalogue import ATTACK
from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.data.dataset import Images
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.plugins import build
from splitrange.seeds import derive_seed
from splitrange.training.behaviour import Behaviour, Honest
from splitrange_services.setups import ClientSetup


def behaviour_of(setup: ClientSetup, shard: Images, auxiliary: Tensor | None, compute: Compute) -> Behaviour:
    def stream(images: Images, purpose: str) -> BatchStream:
        return BatchStream(images, setup.statistics, setup.augmentation, compute, derive_seed(setup.seed, purpose))

    if setup.attack is None:
        return Honest(stream(shard, "batches"), setup.train.batch_size)
    unlabelled = None if auxiliary is None else Images(auxiliary.numpy(), np.zeros(len(auxiliary), np.int64))
    knowledge = AttackerKnowledge(
        setup.spec,
        setup.train,
        samples=stream(shard, "batches") if len(shard) else None,
        auxiliary=stream(unlabelled, "auxiliary") if unlabelled else None,
        steps=setup.attack.steps,
        compute=compute,
        seed=setup.seed,
    )
    with compute.seeded(derive_seed(setup.seed, "attack")):
        return build(ATTACK, setup.attack.options.name, setup.attack.options, knowledge)  # type: ignore[no-any-return]
