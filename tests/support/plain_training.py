"""What it takes to repeat a run's training in plain PyTorch."""

import torch

from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.seeds import derive_seed

CPU = Compute.choose("cpu", "float32")


def batches_of(run, name):
    setup, shard = run.setups[name].setup, run.truth.shards.honest[run.schedule.honest.index(name)]
    return BatchStream(shard, setup.statistics, setup.augmentation, CPU, derive_seed(setup.seed, "batches"))


def sgd(module, **options):
    return torch.optim.SGD(module.parameters(), lr=0.02, momentum=0.9, weight_decay=5e-4, **options)


PLAIN = {"attack.name": "none", "model.dropout": 0, "train.lr": 0.02, "train.lr_drops": [], "train.batch_size": 16}
