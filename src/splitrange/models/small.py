"""Two small models without batch norm, on which gradient inversion is quick."""

from torch import nn

from splitrange.models.spec import ModelSpec


def mlp(spec: ModelSpec) -> list[nn.Module]:
    return [
        nn.Sequential(nn.Flatten(), nn.Linear(spec.channels * spec.size**2, spec.width), nn.ReLU()),
        nn.Sequential(nn.Linear(spec.width, spec.width), nn.ReLU()),
        nn.Linear(spec.width, spec.classes),
    ]


def convnet(spec: ModelSpec) -> list[nn.Module]:
    def convolution(before: int, after: int, stride: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(before, after, 3, stride, padding=1), nn.ReLU())

    width, last_side = spec.width, -(-spec.size // 4)
    return [
        convolution(spec.channels, width, stride=1),
        convolution(width, 2 * width, stride=2),
        convolution(2 * width, 2 * width, stride=2),
        nn.Sequential(nn.Flatten(), nn.Linear(2 * width * last_side**2, spec.classes)),
    ]
