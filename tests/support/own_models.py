"""Models as users write them."""

import collections
import warnings

import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune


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


class Ending(nn.Module):
    def __init__(self, outputs, end):
        super().__init__()
        self.body, self.aside, self.end = plain(outputs), nn.Linear(256, outputs), end

    def forward(self, x):
        return self.end(self.body(x), self.aside(x.flatten(1)), self.training)


Both = collections.namedtuple("Both", ["features", "logits"])
ENDINGS = {
    "softmax": (2, lambda z, aside, is_training: z.softmax(1)),
    "softmax_when_done": (2, lambda z, aside, is_training: z if is_training else z.softmax(1)),
    "sigmoid": (2, lambda z, aside, is_training: z.sigmoid()),
    "one_logit": (1, lambda z, aside, is_training: z),
    "sigmoid_of_one": (1, lambda z, aside, is_training: z.sigmoid().squeeze(1)),
    "with_auxiliary": (2, lambda z, aside, is_training: (z, aside) if is_training else z),
    "after_features": (2, lambda z, aside, is_training: Both(torch.cat([z, aside], 1), z)),
    "dictionary": (2, lambda z, aside, is_training: {"aux": aside, "logits": z}),
    "squeezed": (2, lambda z, aside, is_training: z.squeeze()),
}
globals().update({name: lambda num_classes, it=it: Ending(*it) for name, it in ENDINGS.items()})


def _with_last(change, num_classes):
    model = plain(num_classes)
    change(model[-1])
    return model


def weight_normed(num_classes):
    with warnings.catch_warnings(action="ignore"):
        return _with_last(nn.utils.weight_norm, num_classes)


def parametrised(num_classes):
    return _with_last(nn.utils.parametrizations.weight_norm, num_classes)


def pruned(num_classes):
    return _with_last(lambda layer: prune.l1_unstructured(layer, "weight", 0.2), num_classes)


class _Picky(nn.Module):
    def __init__(self, refuses):
        super().__init__()
        self.refuses = refuses

    def forward(self, x):
        return x.view(-1, 999) if self.refuses(len(x)) else x


def vast(num_classes):
    """As a deep model's values are, before its batch norm has their statistics."""
    model = plain(num_classes)
    model[3].register_forward_hook(lambda layer, inputs, output: output * (1 if layer.training else 1e25))
    return model


def only_pairs(num_classes):
    return plain(num_classes).append(_Picky(lambda count: count != 2))


def no_sevens(num_classes):
    return plain(num_classes).append(_Picky(lambda count: count == 7))


class _FadeIn(nn.Module):
    def __init__(self, *, is_saved):
        super().__init__()
        self.register_buffer("steps", torch.zeros(()), persistent=is_saved)

    def forward(self, images):
        self.steps += self.training
        return images * (self.steps / 20).clamp(max=1)


def fading(num_classes, is_saved=True):
    return nn.Sequential(nn.Conv2d(1, 2, 3), _FadeIn(is_saved=is_saved), nn.Flatten(), nn.Linear(392, num_classes))


def fading_unsaved(num_classes):
    return fading(num_classes, is_saved=False)
