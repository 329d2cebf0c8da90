"""Clipping and Gaussian noise on each activation. A server that is sent one image often can average the noise away."""

from torch import nn

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.defences.client import ClientDefence
from splitrange.models.defence_layers import ClippedNoise
from splitrange.settings.defence_options import ActivationNoiseOptions


class ActivationNoise(ClientDefence):
    needs = CLIENT_DEFENCES["activation-noise"].needs
    Options = ActivationNoiseOptions
    options: ActivationNoiseOptions

    def activation_layer(self, shape: tuple[int, ...]) -> nn.Module:
        return ClippedNoise(self.options.activation_clip, self.options.activation_noise)
