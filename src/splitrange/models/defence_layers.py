"""The layers of splitrange's defences of the activation, in plain PyTorch.

A run that has such a defence copies this file into its folder, beside the layers' weights. To use them:

    model = ...  # your own, with its weights
    insert(model, "defence_layers.safetensors")
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

_NARROWEST, _WIDEST, _LAST_SIDE = 64, 128, 4


class Layer(nn.Module):
    """Keeps the arguments that it was built with, so that `load` can build it again."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__()
        self.arguments = arguments


class ClippedNoise(Layer):
    """Scales each sample down to a root mean square of at most `clip`, and adds noise of `noise` times that."""

    def __init__(self, clip: float, noise: float) -> None:
        super().__init__(clip=clip, noise=noise)
        self.clip, self.noise = clip, noise

    def forward(self, activation: Tensor) -> Tensor:
        rows = activation.float().flatten(1)
        rows = rows / (rows.square().mean(1, keepdim=True) / self.clip**2).clamp(min=1).sqrt()
        return (rows + self.noise * self.clip * torch.randn_like(rows)).view(activation.shape)


class Quantiser(Layer):
    """Rounds each sample to 2 ** `bits` even levels, from its own lowest value to its highest."""

    def __init__(self, bits: int) -> None:
        super().__init__(bits=bits)
        self.bits = bits

    def forward(self, activation: Tensor) -> Tensor:
        rows = activation.float().flatten(1)
        low, high = rows.detach().aminmax(dim=1, keepdim=True)
        rounded = from_levels(to_levels(rows.detach(), low, high, self.bits), low, high, self.bits)
        return (rounded + (rows - rows.detach())).view(activation.shape)


class Encoder(Layer):
    """Turns an activation of that `shape` into `bits` values of ±1.

    Each class has a code word. A bit differs from the word of the sample's class only if the encoder is surer of it
    than `pull`, so at a pull of 1 the code is always a word. The class is the label where the server is sent that
    anyway, and otherwise the encoder's own guess.
    """

    takes_labels = True
    words: Tensor

    def __init__(self, shape: Sequence[int], bits: int, classes: int, pull: float) -> None:
        super().__init__(shape=list(shape), bits=bits, classes=classes, pull=pull)
        self.pull = pull
        _, features, _, side = as_maps(torch.empty(1, *shape)).shape
        width = min(max(2 * features, _NARROWEST), _WIDEST)
        layers: list[nn.Module] = []
        while side > _LAST_SIDE or len(layers) < 2:
            kernel, stride = 3 if side > 1 else 1, 2 if side > _LAST_SIDE or not layers else 1
            convolution = nn.Conv2d(features, width, kernel, stride, kernel // 2, bias=False)
            layers.append(nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU()))
            features, side = width, math.ceil(side / stride)
        self.body = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, bits))
        self.register_buffer("words", _code_words(classes, bits))

    def forward(self, activation: Tensor, labels: Tensor | None = None, class_weights: Tensor | None = None) -> Tensor:
        values = self.unrounded(activation)
        if labels is None:
            labels = self.classify(values).argmax(1)
        elif self.training and self.pull and values.requires_grad:
            # The loss joins the server's gradient here, so that one backward pass serves both.
            loss = self.pull * cross_entropy(self.classify(values).float(), labels, class_weights)
            (towards_word,) = torch.autograd.grad(loss, values)
            values.register_hook(lambda gradient: gradient + towards_word)
        word, soft = self.words[labels], values.tanh()
        return torch.where(-soft * word > self.pull, -word, word) + (soft - soft.detach())

    def unrounded(self, activation: Tensor) -> Tensor:
        values: Tensor = self.body(as_maps(activation)).float()
        return values

    def classify(self, code: Tensor) -> Tensor:
        """Each class's score: how near its word is."""
        return code @ self.words.T / math.sqrt(self.words.shape[1])


class Expander(Layer):
    """The server's first layer, from what was sent back to the `shape` of the activation at the cut."""

    def __init__(self, values: int, shape: Sequence[int]) -> None:
        super().__init__(values=values, shape=list(shape))
        self.shape = tuple(shape)
        self.weight = nn.Parameter(torch.randn(math.prod(shape), values) / math.sqrt(3 * values))
        self.bias = nn.Parameter(torch.zeros(math.prod(shape)))

    def forward(self, sent: Tensor) -> Tensor:
        return linear(sent.flatten(1), self.weight, self.bias).view(-1, *self.shape)


def load(file: str | Path) -> tuple[nn.Module, nn.Module, str]:
    """The client's layers, the server's, and the name of the module after which the model is cut."""
    with safe_open(file, "pt") as opened:
        described = json.loads(opened.metadata()["layers"])
    kinds = {kind.__name__: kind for kind in Layer.__subclasses__()}
    sides = nn.ModuleDict(
        {side: nn.Sequential(*(kinds[kind](**it) for kind, it in described[side])) for side in ("client", "server")}
    )
    sides.eval().load_state_dict(load_file(file))
    return sides["client"], sides["server"], described["cut"]


def insert(model: nn.Module, file: str | Path) -> None:
    """Makes the whole `model` answer as its defended halves do. Its own weights stay as they are."""
    client, server, cut = load(file)
    model.get_submodule(cut).register_forward_hook(lambda _, inputs, output: server(client(output)))


def to_levels(rows: Tensor, low: Tensor, high: Tensor, bits: int) -> Tensor:
    return ((rows - low) / (high - low).clamp(min=1e-30)).clamp(0, 1).mul(2**bits - 1).round()


def from_levels(levels: Tensor, low: Tensor, high: Tensor, bits: int) -> Tensor:
    return torch.lerp(low, high, levels / (2**bits - 1))


def as_maps(activation: Tensor) -> Tensor:
    """Square maps, (count, features, side, side), from those in either order, tokens, or anything else."""
    if activation.dim() == 4 and activation.shape[2] == activation.shape[3]:
        return activation
    if activation.dim() == 4 and activation.shape[1] == activation.shape[2]:
        return activation.movedim(3, 1)
    if activation.dim() == 3:  # class tokens come before the patches
        side = math.isqrt(activation.shape[1])
        return torch.unflatten(activation[:, -(side**2) :].mT, 2, (side, side))
    return activation.flatten(1)[..., None, None]


def _code_words(classes: int, bits: int) -> Tensor:
    """Of many distinct words, each next one is the farthest from those already taken."""
    random, counted_bits = torch.Generator().manual_seed(0), min(bits, 11)
    counted = torch.arange(2**counted_bits)[:, None] >> torch.arange(counted_bits) & 1
    choices = 2.0 * torch.cat([counted, torch.randint(2, (len(counted), bits - counted_bits), generator=random)], 1) - 1
    taken, nearest = [], torch.full((len(choices),), -math.inf)
    for _ in range(classes):
        taken.append(choices[nearest.argmin()])
        nearest = nearest.maximum((choices * taken[-1]).sum(1))
    return torch.stack(taken)
