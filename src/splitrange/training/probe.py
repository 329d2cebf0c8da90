"""A victim's step in a probe round: plain SGD on a few chosen images."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from splitrange.compute import Compute
from splitrange.data.batches import Augmentation, Batch, BatchStream
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.defences.activation import defended_half, layers_of
from splitrange.defences.client import ClientDefence
from splitrange.models.spec import ModelSpec
from splitrange.settings.schema import TrainSettings
from splitrange.training.behaviour import Behaviour
from splitrange.training.client import ClientTrainer


class _Victim(Behaviour):
    """Sends its images in their order, so that the referee knows which activation is whose."""

    def __init__(self, images: BatchStream) -> None:
        self._images = images

    def next_query(self) -> Batch:
        return self._images.at(torch.arange(len(self._images)))

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            activation.backward(gradient)


def probe_trainer(
    images: Images,
    statistics: PixelStatistics,
    defences: Sequence[ClientDefence],
    spec: ModelSpec,
    device: str,
    seed: int,
    *,
    frozen_batch_norm: bool,
    defended: bool = True,
) -> ClientTrainer:
    """With no augmentation, dropout or bfloat16: each would blur the leak by luck, and none is a defence."""
    compute = Compute.choose(device, "float32")
    behaviour = _Victim(BatchStream(images, statistics, Augmentation(), compute, seed))
    half, train = defended_half(spec, defences, compute), TrainSettings(momentum=0, weight_decay=0)
    layers_of(half).is_on = defended
    set_probe_modes(half, frozen_batch_norm)
    return ClientTrainer(behaviour, defences if defended else [], spec, train, compute, seed, half)


def set_probe_modes(half: nn.Module, frozen_batch_norm: bool) -> None:
    """Only batch norm is in training mode, if that."""
    for layer in half.modules():
        layer.training = isinstance(layer, nn.BatchNorm2d) and not frozen_batch_norm
