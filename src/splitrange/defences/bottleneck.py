"""A learned code of a few bits in place of the activation. One release can tell the server no more than those."""

from torch import nn

from splitrange.catalogue import CLIENT_DEFENCES
from splitrange.compute import Compute
from splitrange.data.batches import BatchStream
from splitrange.defences.client import ClientDefence
from splitrange.defences.distillation import distil
from splitrange.errors import InputError
from splitrange.models.defence_layers import Encoder
from splitrange.models.halves import Halves
from splitrange.models.spec import WireFormat
from splitrange.settings.defence_options import BottleneckOptions


class Bottleneck(ClientDefence):
    needs = CLIENT_DEFENCES["bottleneck"].needs
    Options = BottleneckOptions
    options: BottleneckOptions

    def activation_layer(self, shape: tuple[int, ...]) -> nn.Module:
        return Encoder(shape, self.options.bottleneck_bits, self.spec.classes, self.options.bottleneck_pull)

    def wire_format(self, shape: tuple[int, ...]) -> WireFormat:
        bits, classes = self.options.bottleneck_bits, self.spec.classes
        if bits < (least := (classes - 1).bit_length()):
            raise InputError(
                f"defence.bottleneck_bits = {bits} cannot tell {classes} classes apart; choose {least} or more"
            )
        return WireFormat(shape=(bits,), bits=1, is_expanded=True)

    def fit(self, target: Halves, images: BatchStream, compute: Compute) -> None:
        (encoder,) = (layer for layer in target.client.modules() if isinstance(layer, Encoder))
        # One that came with the model's weights has seen batches.
        if not any(layer.num_batches_tracked for layer in encoder.modules() if isinstance(layer, nn.BatchNorm2d)):
            distil(target, encoder, images, self.options.bottleneck_fit_steps, compute)
