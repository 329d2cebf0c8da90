"""The split server's attack: it learns on proxy images to undo the client half, and undoes what clients sent."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam, AdamW

from splitrange.data.batches import Augmentation, BatchStream, Standardiser
from splitrange.data.dataset import Images
from splitrange.inversion.activation_attack import ActivationAttack, Decoded, ServerKnowledge
from splitrange.inversion.decoder import Decoder
from splitrange.inversion.rounding import StraightThroughRounding
from splitrange.optimisers import take_step
from splitrange.ridge import ridge_coefficients
from splitrange.settings.attack_options import DecoderOptions

_SEARCHED_PIXELS = 2**19
_MOST_HELD_BACK, _SEARCHED_HELD_BACK = 64, 8
# The client half can cost far more than the decoder, so each of its outputs is used several times.
_USES, _MOST_KEPT_VALUES = 4, 2**27
_LOOKS, _WARM_UP = 8, 0.1
_SEARCH_LR, _BLENDS = 0.03, (0, 0.25, 0.5, 0.75, 1)
_MOST_LINEAR_PAIRS, _RIDGES = 1024, (0.01, 0.3, 10)
# The share of the work that is the decoder's training, for the progress bar.
_TRAINING_SHARE = 0.8


class _Pairs(NamedTuple):
    activations: Tensor
    labels: Tensor
    images: Tensor

    def at(self, places: Tensor | slice) -> _Pairs:
        return _Pairs(*(part[places] for part in self))


class DecoderAttack(ActivationAttack):
    Options = DecoderOptions
    options: DecoderOptions

    def __init__(self, options: DecoderOptions, knowledge: ServerKnowledge, on_progress: Callable[[float], None]):
        super().__init__(options, knowledge, on_progress)
        self._compute = knowledge.compute
        self._batch = 32 if knowledge.proxy.shape[1] <= 64 else 16
        self._half = knowledge.half.eval().requires_grad_(False)
        self._standardiser = Standardiser(knowledge.statistics, self._compute.device)
        self._bounds = [self._standardiser.to_inputs(torch.tensor(level)) for level in (0, 255)]

    def decode(self, activations: Tensor, labels: Tensor) -> Decoded:
        activations, labels, proxy = self._compute.move(activations), self._compute.move(labels), self.knowledge.proxy
        order, held = torch.randperm(len(proxy)).numpy(), min(_MOST_HELD_BACK, math.ceil(len(proxy) / 10))
        train = proxy.take(order[held:]) if order[held:].size else proxy
        self._averages = self._class_averages(train, int(labels.max()))
        self._decoder = self._compute.place(
            Decoder(activations.shape[1:], self._averages.shape[1:], self.options.decoder_width)
        )
        validation = self._pairs(proxy.take(order[:held]), held, activations[0].numel())
        pairs = self._pairs(train, self.options.decoder_steps * self._batch // _USES, activations[0].numel())
        gain, naive = self._train(pairs, validation), self._guess(activations, labels)
        guess = min(
            [self._guess, *self._linear_decoders(pairs.at(slice(_MOST_LINEAR_PAIRS)))],
            key=lambda it: _error(it(validation.activations, validation.labels), validation.images),
        )
        validation = validation.at(slice(_SEARCHED_HELD_BACK))
        adaptive = self._refined(guess(activations, labels), activations, guess(*validation[:2]), validation)
        to_pixels = self._standardiser.to_pixels
        return Decoded(to_pixels(naive).cpu(), to_pixels(adaptive).cpu(), torch.tensor(gain))

    def _class_averages(self, images: Images, highest_label: int) -> Tensor:
        """By label, and last that of all images, towards which a rare class is drawn."""
        overall = images.total() / len(images)
        classes = max(highest_label, int(self.knowledge.proxy.labels.max())) + 1
        members = (images.take(np.flatnonzero(images.labels == label)) for label in range(classes))
        averages: list[np.ndarray] = [
            *(((it.total() + overall) / (len(it) + 1)).astype(np.float32) for it in members),
            overall,
        ]
        pixels = torch.from_numpy(np.stack(averages, dtype=np.float32)).permute(0, 3, 1, 2)
        return self._standardiser.to_inputs(self._compute.move(pixels))

    def _activate(self, images: Tensor) -> Tensor:
        with self._compute.autocast():
            activation: Tensor = self._half(images)
        return activation

    @torch.no_grad()
    def _pairs(self, images: Images, wanted: int, values: int) -> _Pairs:
        """Each image as it is, and then, while more are wanted, changed a little."""
        count = min(max(wanted, 1), max(self._batch, _MOST_KEPT_VALUES // (values + math.prod(images.shape[1:]))))
        augmentation = Augmentation(crop=images.shape[1] // 14, jitter=0.2)
        stream = BatchStream(
            images, self.knowledge.statistics, augmentation, self._compute, int(torch.randint(2**62, ()))
        )
        parts = []
        for start in range(0, count, self._batch):
            batch = stream.at(stream.draw_places(min(self._batch, count - start)), augmented=start >= len(images))
            parts.append(_Pairs(self._activate(batch.images), batch.labels, batch.images))
            self.on_progress(0)
        return _Pairs(*map(torch.cat, zip(*parts, strict=True)))

    def _decoded(self, activations: Tensor, labels: Tensor) -> Tensor:
        with self._compute.autocast():
            difference: Tensor = self._decoder(activations.float())
        return self._averages[labels] + difference

    @torch.no_grad()
    def _guess(self, activations: Tensor, labels: Tensor) -> Tensor:
        self._decoder.eval()
        parts = map(self._decoded, activations.split(self._batch), labels.split(self._batch), strict=True)
        return torch.cat(list(parts)).clamp(*self._bounds)

    def _train(self, train: _Pairs, validation: _Pairs) -> float:
        """Keeps the decoder that did best on `validation`, as few proxy images are soon learned by heart."""
        steps, errors = self.options.decoder_steps, dict[int, float]()
        optimiser = AdamW(self._decoder.parameters(), weight_decay=0.05, fused=True)
        looks = {round(steps * look / _LOOKS) for look in range(_LOOKS + 1)}
        for step in range(steps + 1):
            if step in looks:
                errors[step] = _error(self._guess(validation.activations, validation.labels), validation.images)
                if errors[step] == min(errors.values()):
                    best = copy.deepcopy(self._decoder.state_dict())
            if step < steps:
                done = (step + 0.5) / steps
                lr = self.options.decoder_lr * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
                activations, labels, images = train.at(torch.randint(len(train.labels), (self._batch,)))
                self._decoder.train()
                (self._decoded(activations, labels) - images).square().mean().backward()
                take_step(optimiser, lr)
                self.on_progress(_TRAINING_SHARE * done)
        self._decoder.load_state_dict(best)
        halfway = min(error for step, error in errors.items() if 2 * step <= steps)
        return 10 * math.log10(halfway / min(errors.values()))

    def _linear_decoders(self, train: _Pairs) -> Iterator[Callable[[Tensor, Tensor], Tensor]]:
        """Convolutions need each value in its place. These do as well after any fixed shuffle or rotation."""
        features = train.activations.flatten(1).float()
        features = features - (centre := features.mean(0))
        kernel, differences = features @ features.T, (train.images - self._averages[train.labels]).flatten(1)

        def guess(strength: float, activations: Tensor, labels: Tensor) -> Tensor:
            # The kernel is symmetric, so this solves for a few images and not for every pixel.
            shares = ridge_coefficients(kernel, features @ (activations.flatten(1).float() - centre).T, strength)
            averages = self._averages[labels]
            return (averages + (shares.T @ differences).view(averages.shape)).clamp(*self._bounds)

        return (partial(guess, it) for it in _RIDGES)

    def _refined(self, guesses: Tensor, activations: Tensor, first: Tensor, validation: _Pairs) -> Tensor:
        """The search sharpens and also invents. `validation`, with its `first` guesses, shows how far to go."""
        start = _TRAINING_SHARE
        tried = self._search(first, validation.activations, start, start)
        if not (blend := min(_BLENDS, key=lambda share: _error(first.lerp(tried, share), validation.images))):
            return guesses
        at_once = max(1, _SEARCHED_PIXELS // guesses[0, 0].numel())
        parts = list(zip(guesses.split(at_once), activations.split(at_once), strict=True))
        done = np.linspace(start, 1, len(parts) + 1)
        found = [self._search(*part, done[place], done[place + 1]) for place, part in enumerate(parts)]
        return guesses.lerp(torch.cat(found), blend)

    def _search(self, start: Tensor, wanted: Tensor, done_before: float, done_after: float) -> Tensor:
        images, steps = start.clone().requires_grad_(), self.options.decoder_search_steps
        optimiser = Adam([images], eps=1e-16, foreach=False)
        lr = _SEARCH_LR / float(np.mean(self.knowledge.statistics.deviation))
        for step in range(steps):
            with StraightThroughRounding():
                misfit = (self._activate(images).float() - wanted.float()).square().mean()
            if not misfit.requires_grad:
                break  # a defence has cut the gradient off
            misfit.backward()
            take_step(optimiser, lr * (1 - step / steps))
            with torch.no_grad():
                images.clamp_(*self._bounds)
            self.on_progress(done_before + (done_after - done_before) * step / steps)
        return images.detach()


def _error(guesses: Tensor, images: Tensor) -> float:
    """The geometric mean, which is what a mean PSNR measures."""
    return float((guesses - images).square().mean((1, 2, 3)).clamp(min=1e-10).log().mean().exp())
