"""VGG-11 with batch norm, as the EMGAN paper trains it on CIFAR-10."""

from torch import nn

from splitrange.models.spec import ModelSpec

_WIDTH_MULTIPLES = (1, 2, 4, 4, 8, 8, 8, 8)
_POOLED_LAYERS = (1, 2, 4, 6, 8)


def vgg11(spec: ModelSpec) -> list[nn.Module]:
    """One module a weight layer: eight convolutions, then three linear layers."""
    layers: list[nn.Module] = []
    before = spec.channels
    for number, multiple in enumerate(_WIDTH_MULTIPLES, 1):
        width = spec.width * multiple
        # Pooling commutes with ReLU, and going first leaves it a quarter of the work.
        # Rounding up lets images smaller than 32 pixels through.
        pool = [nn.MaxPool2d(2, ceil_mode=True)] if number in _POOLED_LAYERS else []
        layers.append(nn.Sequential(nn.Conv2d(before, width, 3, padding=1), nn.BatchNorm2d(width), *pool, nn.ReLU()))
        before = width

    def hidden() -> list[nn.Module]:
        return [nn.Dropout(spec.dropout), nn.Linear(before, before), nn.ReLU()]

    return [
        *layers,
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), *hidden()),
        nn.Sequential(*hidden()),
        nn.Linear(before, spec.classes),
    ]
