"""The search for the images that give a layer's input."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.optim import Adam

from splitrange.inversion.attack import AggregatorKnowledge
from splitrange.inversion.objectives import roughness
from splitrange.inversion.span.layer_inputs import LayerInputs
from splitrange.inversion.span.prefix import Prefix
from splitrange.inversion.span.sketch import Sketcher
from splitrange.inversion.span.spectrum import Spectrum, centred, contrast
from splitrange.optimisers import take_step

_LR, _SOFTNESS = 0.7, 0.5
# Little momentum suits a deep network's rough landscape. If that falls short, more of it follows long valleys.
_FIRST_BETAS, _LATER_BETAS = (0.7, 0.9), (0.9, 0.95)
_ROUGHNESS_WEIGHT, _LEVEL_WEIGHT, _SMALL_MISFIT = 0.012, 0.01, 0.02
_SKETCH_IMAGES, _SKETCH_PULL = 96, 0.4
# A fit is finished when it is as near as an error of this share of the contrast would leave the true images.
_NEAR_ENOUGH = 0.04
# Another search follows only one that left less than this share of the misfit.
_PROGRESS = 0.8


class Fit:
    """For the inputs of one layer, `batch` images at a time: those that share a batch norm."""

    def __init__(self, prefix: Prefix, inputs: LayerInputs, knowledge: AggregatorKnowledge, batch: int) -> None:
        self._prefix, self._inputs, self._average = prefix, inputs, knowledge.average_image
        self._range = [knowledge.standardiser.to_inputs(self._average.new_tensor(level)) for level in (0, 255)]
        self._spectrum = Spectrum(knowledge.spec.size, self._average.device)
        examples = self._spectrum.made_up_photographs(batch * math.ceil(_SKETCH_IMAGES / batch), len(self._average))
        self._sketch = Sketcher(self._maps, examples.split(batch)) if inputs.layer.positions > 1 else None
        some = examples[:batch]
        #: Batch norm, or layers with no bias, make a brighter copy of an image give the same input but for a factor.
        self.hides_scale = self._distance(some, 2 * some) < self._distance(some, self._jittered(some))

    def search(self, goal: Tensor, steps: int, searches: int, on_progress: Callable[[float], None]) -> Tensor:
        """Each search starts from the best images so far, and is twice as long as the last."""
        best = self._sketch(goal) if self._sketch else self._jittered(self._average.expand(len(goal), -1, -1, -1))
        lowest = math.inf
        for number in range(searches):

            def on_step(done: float, number: int = number) -> None:
                on_progress((2**number * (1 + done) - 1) / (2**searches - 1))

            images = self._descend(best, goal, steps * 2**number, not number, on_step)
            before, misfit = lowest, float(_misfit(self._maps(images), goal).mean())
            if misfit < lowest:
                best, lowest = images, misfit
            if lowest < self._distance(best, self._jittered(best)) or not misfit < _PROGRESS * before:
                break
        return best

    def _descend(
        self, start: Tensor, goal: Tensor, steps: int, is_first: bool, on_step: Callable[[float], None]
    ) -> Tensor:
        """Adam works on the spectrum, so that broad shapes move as readily as single pixels."""
        images, move = self._in_bounds(start), torch.zeros_like(start).requires_grad_()
        optimiser = Adam([move], betas=_FIRST_BETAS if is_first else _LATER_BETAS, eps=1e-12, fused=True)
        for step in range(steps):
            done = step / steps
            moved = self._spectrum.images(move, 1) + images
            moved = moved / _contrast(moved) if self.hides_scale else moved
            maps = self._maps(moved, _SOFTNESS * (1 - done))
            misfit = _misfit(maps, goal) + 1e-7
            prior = _ROUGHNESS_WEIGHT / (misfit.detach() + _SMALL_MISFIT) * roughness(moved[None])
            # Else a strong tint, which only the borders show, can stand in for a part of the picture.
            prior += _LEVEL_WEIGHT * moved.mean((2, 3)).square().mean(1).log1p()
            (misfit.log() + prior).sum().backward()
            take_step(optimiser, _LR * (0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2))
            with torch.no_grad():
                images = images + self._spectrum.images(move, 1)
                if self._sketch and not is_first and done < 0.5:
                    # A region that has settled on the wrong colours has no gradient that leads out.
                    images += _SKETCH_PULL * (1 - 2 * done) * (self._sketch(goal) - self._sketch(maps))
                images = self._in_bounds(images)
                move.zero_()
            on_step(done)
        return images

    def _jittered(self, images: Tensor) -> Tensor:
        """With an error like that which a search leaves: broad stains."""
        return images + _NEAR_ENOUGH * _contrast(images) * self._spectrum.images(torch.randn_like(images), 2)

    def _in_bounds(self, images: Tensor) -> Tensor:
        return images / _contrast(images) if self.hides_scale else images.clamp(*self._range)

    def _maps(self, images: Tensor, softness: float = 0) -> Tensor:
        return self._prefix.input_of(self._inputs.layer.name, images, softness)[:, self._inputs.channels]

    def _distance(self, images: Tensor, others: Tensor) -> float:
        return float(_misfit(self._maps(images), self._maps(others)).mean())


def _misfit(maps: Tensor, goal: Tensor) -> Tensor:
    """One minus the cosine for each image, in a form that stays exact near 0."""
    ours, theirs = (normalize(centred(it).flatten(1)) for it in (maps, goal))
    return (ours - theirs).square().sum(1) / 2


def _contrast(images: Tensor) -> Tensor:
    """Of the whole batch, since batch norm hides only a factor that all of its images share."""
    return contrast(images).square().mean().sqrt()
