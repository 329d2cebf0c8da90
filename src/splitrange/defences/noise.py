"""Plain Gaussian noise on every step's gradient. With nothing clipped, it has no ε."""

import torch
from torch import nn

from splitrange.defences.client import ClientDefence, Step
from splitrange.evidence import Evidence
from splitrange.settings.defence_options import NoiseOptions


class GradientNoise(ClientDefence):
    Options = NoiseOptions
    options: NoiseOptions

    def on_gradients(self, step: Step) -> None:
        for _, gradient in step.weights_and_gradients():
            gradient.add_(torch.randn_like(gradient), alpha=self.options.noise_deviation)

    def disclose(self, evidence: Evidence, half: nn.Module, lr: float) -> None:
        evidence.add_noise(self.options.noise_deviation)
