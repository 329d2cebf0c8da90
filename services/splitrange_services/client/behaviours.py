"""From a client's setup to what decides its queries."""

import numpy as np

from splitrange.catalogue import ATTACK
from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.data.dataset import Images
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.models.halves import State
from splitrange.seeds import derive_seed
from splitrange.settings.plugins import build
from splitrange.training.behaviour import Behaviour, Honest
from splitrange_services.setups import PUBLIC, ClientSetup


def behaviour_of(
    setup: ClientSetup, shard: Images, tensors: State, compute: Compute
) -> tuple[Behaviour, AttackerKnowledge | None]:
    def stream(images: Images, purpose: str) -> BatchStream:
        seed, is_attacker = derive_seed(setup.seed, purpose), setup.attack is not None
        return BatchStream(images, setup.statistics, setup.augmentation, compute, seed, evened=is_attacker)

    if setup.attack is None:
        return Honest(stream(shard, "batches"), setup.train.batch_size), None
    auxiliary = tensors.get("auxiliary")
    unlabelled = None if auxiliary is None else Images(auxiliary.numpy(), np.zeros(len(auxiliary), np.int64))
    knowledge = AttackerKnowledge(
        setup.spec,
        setup.train,
        samples=stream(shard, "batches") if len(shard) else None,
        auxiliary=stream(unlabelled, "auxiliary") if unlabelled else None,
        steps=setup.attack.steps,
        compute=compute,
        seed=setup.seed,
        public_weights={name: tensors[PUBLIC + name] for name in setup.attack.public_weights},
        lr_factor=setup.attack.options.lr_factor or 1,
    )
    with compute.seeded(derive_seed(setup.seed, "attack")):
        return build(ATTACK, setup.attack.options.name, setup.attack.options, knowledge), knowledge
