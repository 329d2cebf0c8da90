"""ResNets and MobileNetV2, from torchvision's blocks. A layer is the stem, a block or the classifier."""

from collections.abc import Sequence

from torch import nn
from torchvision.models.mobilenetv2 import InvertedResidual
from torchvision.models.resnet import BasicBlock, Bottleneck, conv1x1
from torchvision.ops import Conv2dNormActivation

from splitrange.models.spec import ModelSpec

# ImageNet's early strides would leave nothing of an image up to this size.
_SMALL_IMAGE = 64
# Expansion, channels, blocks and stride of each stage (Sandler et al., 2018, table 2).
_MOBILE_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
_MOBILE_FIRST, _MOBILE_LAST = 32, 1280


def resnet20(spec: ModelSpec) -> list[nn.Module]:
    return _resnet(spec, BasicBlock, (3, 3, 3))


def resnet18(spec: ModelSpec) -> list[nn.Module]:
    return _resnet(spec, BasicBlock, (2, 2, 2, 2))


def resnet50(spec: ModelSpec) -> list[nn.Module]:
    return _resnet(spec, Bottleneck, (3, 4, 6, 3))


def mobilenetv2(spec: ModelSpec) -> list[nn.Module]:
    def scaled(channels: int) -> int:
        return max(1, round(channels * spec.width / _MOBILE_FIRST))

    early_stride, before = (1 if spec.size <= _SMALL_IMAGE else 2), spec.width
    layers = [Conv2dNormActivation(spec.channels, before, stride=early_stride, activation_layer=nn.ReLU6)]
    for stage, (expansion, channels, blocks, stride) in enumerate(_MOBILE_STAGES):
        for its_stride in [early_stride if stage == 1 else stride] + [1] * (blocks - 1):
            layers.append(InvertedResidual(before, scaled(channels), its_stride, expansion))
            before = scaled(channels)
    layers.append(Conv2dNormActivation(before, scaled(_MOBILE_LAST), kernel_size=1, activation_layer=nn.ReLU6))
    return _finished(layers, scaled(_MOBILE_LAST), spec.classes)


def _resnet(spec: ModelSpec, block: type[BasicBlock | Bottleneck], stages: Sequence[int]) -> list[nn.Module]:
    before = spec.width
    if spec.size <= _SMALL_IMAGE:
        layers = [Conv2dNormActivation(spec.channels, before)]
    else:
        layers = [nn.Sequential(*Conv2dNormActivation(spec.channels, before, 7, stride=2), nn.MaxPool2d(3, 2, 1))]
    for stage, blocks in enumerate(stages):
        planes = spec.width * 2**stage
        after = planes * block.expansion
        for stride in [2 if stage else 1] + [1] * (blocks - 1):
            keeps_shape = stride == 1 and before == after
            shortcut = None if keeps_shape else nn.Sequential(conv1x1(before, after, stride), nn.BatchNorm2d(after))
            layers.append(block(before, planes, stride, shortcut))
            before = after
    return _finished(layers, before, spec.classes)


def _finished(body: list[nn.Module], features: int, classes: int) -> list[nn.Module]:
    """Starts the convolutions as torchvision does, and adds the classifier."""
    for module in nn.Sequential(*body).modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
    return [*body, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, classes))]
