"""The split server's attack: it learns on proxy images to undo the client half, and undoes what clients sent."""

import copy
import math
from collections.abc import Callable, Iterator
from itertools import batched, islice

import numpy as np
import torch
from torch import Tensor
from torch.optim import Adam, AdamW

from splitrange.data.batches import Augmentation, BatchStream, Standardiser
from splitrange.data.dataset import Images
from splitrange.inversion.activation_attack import ActivationAttack, Decoded, ServerKnowledge
from splitrange.inversion.decoder import Decoder
from splitrange.inversion.pairs import Pairs, kernel_decoders, look_up
from splitrange.inversion.rounding import StraightThroughRounding
from splitrange.optimisers import take_step, warm_cosine
from splitrange.settings.attack_options import DecoderOptions

_SEARCHED_PIXELS = 2**19
_MOST_HELD_BACK, _SEARCHED_HELD_BACK = 64, 8
# The client half can cost far more than the decoder, so each of its outputs is used several times.
_USES, _MOST_KEPT_VALUES = 4, 2**27
_LOOKS, _BATCHES_A_LOOK_UP = 8, 8
_SEARCH_LR, _BLENDS = 0.03, (0, 0.25, 0.5, 0.75, 1)
_MOST_KERNEL_PAIRS = 1024
# The share of the work that is the decoder's training, for the progress bar.
_TRAINING_SHARE = 0.8


class DecoderAttack(ActivationAttack):
    Options = DecoderOptions
    options: DecoderOptions

    def __init__(self, options: DecoderOptions, knowledge: ServerKnowledge, on_progress: Callable[[float], None]):
        super().__init__(options, knowledge, on_progress)
        self._compute = knowledge.compute
        self._batch = 32 if knowledge.proxy.shape[1] <= 64 else 16
        knowledge.half.eval().requires_grad_(False)
        self._standardiser = Standardiser(knowledge.statistics, self._compute.device)
        self._bounds = [self._standardiser.to_inputs(torch.tensor(level)) for level in (0, 255)]

    def decode(self, activations: Tensor, labels: Tensor) -> Decoded:
        activations, labels, proxy = self._compute.move(activations), self._compute.move(labels), self.knowledge.proxy
        order, held = torch.randperm(len(proxy)).numpy(), min(_MOST_HELD_BACK, math.ceil(len(proxy) / 10))
        train = proxy.take(order[held:]) if order[held:].size else proxy
        to_pixels, values = self._standardiser.to_pixels, activations[0].numel()
        batches = self._batches(train, self.options.decoder_steps * self._batch // _USES, values)
        parts: list[Pairs] = []
        # Each image as it is. For a code of few values, some of those are all that is needed.
        for some in batched(islice(batches, math.ceil(len(train) / self._batch)), _BATCHES_A_LOOK_UP, strict=False):
            parts += some
            if (looked_up := look_up(parts, activations, labels)) is not None:
                return Decoded(pixels := to_pixels(looked_up).cpu(), pixels, torch.tensor(0.0))
        plain = Pairs.joined(parts)
        pairs, validation = (
            Pairs.joined([plain, *batches]),
            Pairs.joined(self._batches(proxy.take(order[:held]), held, values)),
        )
        classes = 1 + max(int(it.max()) for it in (labels, pairs.labels, validation.labels, proxy.labels))
        self._averages = (
            self._class_averages(train, classes) if self.knowledge.server is None else _averages(plain, classes)
        )
        self._decoder = self._compute.place(
            Decoder(activations.shape[1:], self._averages.shape[1:], self.options.decoder_width)
        )
        gain, naive = self._train(pairs, validation), self._guess(activations, labels)
        kernel_guesses = kernel_decoders(pairs.at(slice(_MOST_KERNEL_PAIRS)), self._averages, self._bounds)
        guess = min(
            [self._guess, *kernel_guesses],
            key=lambda it: _error(it(validation.activations, validation.labels), validation.images),
        )
        validation = validation.at(slice(_SEARCHED_HELD_BACK))
        adaptive = self._refined(
            Pairs(activations, labels, guess(activations, labels)), guess(*validation[:2]), validation
        )
        return Decoded(to_pixels(naive).cpu(), to_pixels(adaptive).cpu(), torch.tensor(gain))

    def _class_averages(self, images: Images, classes: int) -> Tensor:
        """By label, and last that of all images, towards which a rare class is drawn."""
        overall = images.total() / len(images)
        members = (images.take(np.flatnonzero(images.labels == label)) for label in range(classes))
        averages: list[np.ndarray] = [
            *(((it.total() + overall) / (len(it) + 1)).astype(np.float32) for it in members),
            overall,
        ]
        pixels = torch.from_numpy(np.stack(averages, dtype=np.float32)).permute(0, 3, 1, 2)
        return self._standardiser.to_inputs(self._compute.move(pixels))

    @torch.no_grad()
    def _batches(self, images: Images, wanted: int, values: int) -> Iterator[Pairs]:
        """Each image as it is, and then, while more are wanted, changed a little."""
        count = min(max(wanted, 1), max(self._batch, _MOST_KEPT_VALUES // (values + math.prod(images.shape[1:]))))
        augmentation = Augmentation(crop=images.shape[1] // 14, jitter=0.2)
        stream = BatchStream(
            images, self.knowledge.statistics, augmentation, self._compute, int(torch.randint(2**62, ()))
        )
        for start in range(0, count, self._batch):
            batch = stream.at(stream.draw_places(min(self._batch, count - start)), augmented=start >= len(images))
            activations = self.knowledge.activate(*batch)
            yield Pairs(activations, self.knowledge.labels_seen(activations, batch.labels), batch.images)
            self.on_progress(0)

    def _decoded(self, activations: Tensor, labels: Tensor) -> Tensor:
        with self._compute.autocast():
            difference: Tensor = self._decoder(activations.float())
        return self._averages[labels] + difference

    @torch.no_grad()
    def _guess(self, activations: Tensor, labels: Tensor) -> Tensor:
        self._decoder.eval()
        parts = map(self._decoded, activations.split(self._batch), labels.split(self._batch), strict=True)
        return torch.cat(list(parts)).clamp(*self._bounds)

    def _train(self, train: Pairs, validation: Pairs) -> float:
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
                lr = self.options.decoder_lr * warm_cosine(done)
                activations, labels, images = train.at(torch.randint(len(train.labels), (self._batch,)))
                self._decoder.train()
                (self._decoded(activations, labels) - images).square().mean().backward()
                take_step(optimiser, lr)
                self.on_progress(_TRAINING_SHARE * done)
        self._decoder.load_state_dict(best)
        halfway = min(error for step, error in errors.items() if 2 * step <= steps)
        return 10 * math.log10(halfway / min(errors.values()))

    def _refined(self, guessed: Pairs, first: Tensor, validation: Pairs) -> Tensor:
        """The search sharpens and also invents. `validation`, with its `first` guesses, shows how far to go."""
        start, guesses = _TRAINING_SHARE, guessed.images
        tried = self._search(validation._replace(images=first), start, start)
        if not (blend := min(_BLENDS, key=lambda share: _error(first.lerp(tried, share), validation.images))):
            return guesses
        at_once = max(1, _SEARCHED_PIXELS // guesses[0, 0].numel())
        parts = [guessed.at(slice(it, it + at_once)) for it in range(0, len(guesses), at_once)]
        done = np.linspace(start, 1, len(parts) + 1)
        found = [self._search(part, done[place], done[place + 1]) for place, part in enumerate(parts)]
        return guesses.lerp(torch.cat(found), blend)

    def _search(self, start: Pairs, done_before: float, done_after: float) -> Tensor:
        images, steps = start.images.clone().requires_grad_(), self.options.decoder_search_steps
        optimiser = Adam([images], eps=1e-16, foreach=False)
        lr = _SEARCH_LR / float(np.mean(self.knowledge.statistics.deviation))
        for step in range(steps):
            with StraightThroughRounding():
                misfit = (
                    (self.knowledge.activate(images, start.labels).float() - start.activations.float()).square().mean()
                )
            if not misfit.requires_grad:
                break  # a defence has cut the gradient off
            misfit.backward()
            take_step(optimiser, lr * (1 - step / steps))
            with torch.no_grad():
                images.clamp_(*self._bounds)
            self.on_progress(done_before + (done_after - done_before) * step / steps)
        return images.detach()


def _averages(pairs: Pairs, classes: int) -> Tensor:
    """As `_class_averages`, for labels that are known only once the images have been through the model."""
    overall, members = pairs.images.mean(0), (pairs.images[pairs.labels == label] for label in range(classes))
    return torch.stack([*((it.sum(0) + overall) / (len(it) + 1) for it in members), overall])


def _error(guesses: Tensor, images: Tensor) -> float:
    """The geometric mean, which is what a mean PSNR measures."""
    return float((guesses - images).square().mean((1, 2, 3)).clamp(min=1e-10).log().mean().exp())
