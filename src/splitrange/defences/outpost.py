"""Outpost (Wang, Hugh and Li, INFOCOM 2023): pruning, and noise where a gradient says most."""

import numpy as np
import torch
from torch import Tensor, nn

from splitrange.defences.client import ClientDefence, Step
from splitrange.encryption.masks import largest
from splitrange.evidence import Evidence
from splitrange.settings.defence_options import OutpostOptions


class Outpost(ClientDefence):
    Options = OutpostOptions
    options: OutpostOptions

    def on_gradients(self, step: Step) -> None:
        options = self.options
        if torch.rand(()) >= 1 / (1 + options.outpost_decay * step.number):
            return
        for weights, gradient in step.weights_and_gradients():
            # The empirical Fisher information is the squared gradient, so it ranks entries as their size does.
            kept, noised = (_largest(gradient, share) for share in (1 - options.outpost_pruned, options.outpost_noised))
            gradient.mul_(kept).add_(torch.randn_like(gradient) * noised, alpha=self._deviation(weights))

    def disclose(self, evidence: Evidence, half: nn.Module, lr: float) -> None:
        for name, weights in half.named_parameters():
            reading = evidence.gradients[name]
            reading.noise = reading.noise + self._deviation(weights) ** 2
            sizes = reading.value.abs() + reading.at_least
            kept = _largest(sizes, 1 - self.options.outpost_pruned)
            reading.forget(~kept, at_most=sizes[kept].min().item() if kept.any() else torch.inf)

    def _deviation(self, weights: Tensor) -> float:
        return self.options.outpost_scale * weights.var(correction=0).item()


def _largest(tensor: Tensor, share: float) -> Tensor:
    sizes = np.abs(tensor.cpu().numpy()).ravel()
    return torch.from_numpy(largest(sizes, round(share * len(sizes)))).view(tensor.shape).to(tensor.device)
