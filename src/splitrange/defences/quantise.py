"""Rounding each value of an activation to a few bits, which are all that is sent."""

from torch import nn

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.defences.client import ClientDefence
from splitrange.models.defence_layers import Quantiser
from splitrange.models.spec import WireFormat
from splitrange.settings.defence_options import QuantiseOptions


class Quantise(ClientDefence):
    needs = CLIENT_DEFENCES["quantise"].needs
    Options = QuantiseOptions
    options: QuantiseOptions

    def activation_layer(self, shape: tuple[int, ...]) -> nn.Module:
        return Quantiser(self.options.quantise_bits)

    def wire_format(self, shape: tuple[int, ...]) -> WireFormat:
        return WireFormat(shape=shape, bits=self.options.quantise_bits, is_ranged=True)
