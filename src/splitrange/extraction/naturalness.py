"""How far images are from the training images, by the statistics that the client half's batch norm has kept."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn


class Naturalness:
    """After DeepInversion (Yin et al., CVPR 2020). Make it before the attacker's own batches move the statistics."""

    def __init__(self, client_half: nn.Module) -> None:
        self._half = client_half
        self._kept = {
            layer: (layer.running_mean.clone(), (layer.running_var + layer.eps).sqrt())
            for layer in client_half.modules()
            if isinstance(layer, nn.BatchNorm2d) and layer.running_mean is not None and layer.running_var is not None
        }

    def activate(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The activation, and the squared gaps in deviations, summed over the layers."""
        gaps = [images.new_zeros(())]

        def compare(layer: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
            mean, deviation = self._kept[layer]
            maps = inputs[0].float()
            own_mean = maps.mean((0, 2, 3))
            own_deviation = ((maps.square().mean((0, 2, 3)) - own_mean.square()).clamp(min=0) + layer.eps).sqrt()
            gaps.append((((own_mean - mean) ** 2 + (own_deviation - deviation) ** 2) / deviation**2).mean())

        with ExitStack() as hooks:
            for layer in self._kept:
                hooks.enter_context(layer.register_forward_pre_hook(compare))
            activation = self._half(images)
        return activation, torch.stack(gaps).sum()
