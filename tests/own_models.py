"""Models as users write them."""

import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional


class Homemade(nn.Module):
    """With a `view`, functional dropout, work in place, a constant, a skip and a layer that is never called."""

    def __init__(self, num_classes):
        super().__init__()
        self.register_buffer("gain", torch.full((1,), 2.0), persistent=False)
        self.stem = nn.Conv2d(3, 4, 3, 2, 1)
        self.inner = nn.Conv2d(4, 4, 3, padding=1)
        self.outer = nn.Conv2d(4, 4, 3, 2, 1)
        self.head = nn.Linear(64, num_classes)
        self.spare = nn.Linear(1, 1)

    def forward(self, x):
        x = functional.relu(self.stem(x * self.gain), inplace=True)
        x = self.outer(x + self.inner(x))
        return self.head(functional.dropout(x.view(x.size(0), -1), 0.5, self.training))


class Moody(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 1, 1), nn.Linear(256, num_classes)

    def forward(self, x):
        return self.second((self.first(x) if x.shape[-1] > 4 else x).flatten(1))


def plain(num_classes):
    layers = [nn.Conv2d(1, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 8, 3, 2, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, num_classes))


def frozen(num_classes):
    model = plain(num_classes)
    model[:4].requires_grad_(False)
    return model


def seeded(num_classes):
    torch.manual_seed(0)
    return plain(num_classes)


def vit(num_classes):
    return timm.models.VisionTransformer(
        16, 4, num_classes=num_classes, embed_dim=8, depth=2, num_heads=2, drop_path_rate=0.1
    )


def torchvision_vit(num_classes):
    model = torchvision.models.VisionTransformer(16, 4, 2, 2, 8, 16, num_classes=num_classes)
    nn.init.normal_(model.heads.head.weight)
    return model


def loaded_vit(num_classes):
    model, random = vit(num_classes), torch.Generator().manual_seed(0)
    model.load_state_dict({name: torch.rand(it.shape, generator=random) for name, it in model.state_dict().items()})
    return model


def timm_vgg(num_classes):
    return timm.models.VGG([4, "M", 8, 8, "M"], num_classes=num_classes, mlp_ratio=1 / 64)


def torchvision_vgg(num_classes):
    model = torchvision.models.vgg.make_layers([4, "M", 8, "M"], batch_norm=True)
    with torch.device("meta"):
        vgg = torchvision.models.VGG(model, init_weights=False)
    vgg.classifier = nn.Sequential(nn.Linear(8 * 49, 8), nn.ReLU(True), nn.Dropout(), nn.Linear(8, num_classes))
    return vgg


def three_outputs():
    return plain(3)


def no_model():
    return {}


def broken():
    return nn.Conv2d()
