"""The span attack. It needs no label, no reply and no second derivative."""

from collections.abc import Callable, Sequence
from itertools import islice

import torch
from torch import Tensor

from splitrange.catalogue import INVERSION_ATTACKS
from splitrange.evidence import Evidence
from splitrange.inversion.attack import InversionAttack, Reconstruction
from splitrange.inversion.span.fit import Fit
from splitrange.inversion.span.layer_inputs import LayerInputs, solve_inputs, usable_channels
from splitrange.inversion.span.prefix import Prefix
from splitrange.inversion.span.scale import filling_the_range, matching_the_variances
from splitrange.seeds import derive_seed
from splitrange.settings.attack_options import SpanOptions

_MOST_LAYERS = 3
# Residuals: under the first no other layer is tried, and over the second the maps are not the layer's input.
_EXACT, _USABLE = 1e-3, 0.05
# Maps with fewer values than this share of an image's leave most of the picture open.
_FEWEST_VALUES = 0.05


class Span(InversionAttack):
    needs = INVERSION_ATTACKS["span"].needs
    Options = SpanOptions
    options: SpanOptions

    def reconstruct(self, evidence: Sequence[Evidence], on_progress: Callable[[float], None]) -> Reconstruction:
        knowledge, prefix = self.knowledge, Prefix(self.knowledge)
        images = knowledge.average_image.repeat(len(evidence), knowledge.batch_size, 1, 1, 1)
        declined = torch.ones(len(evidence), dtype=torch.bool)
        for index, it in enumerate(evidence):

            def on_share(done: float, index: int = index) -> None:
                on_progress((index + done) / len(evidence))

            with knowledge.compute.seeded(derive_seed(self.seed, "span", index)):
                if inputs := self._solve(prefix, it):
                    images[index], declined[index] = self._fit(prefix, inputs, it, on_share), False
            on_share(1)
        return Reconstruction(images, torch.full(images.shape[:2], -1), declined)

    def _solve(self, prefix: Prefix, evidence: Evidence) -> LayerInputs | None:
        """The earliest layers are tried first, since the images are the easiest to fit to their inputs."""
        count, average = self.knowledge.batch_size, self.knowledge.average_image
        usable = (
            (layer, channels)
            for layer in prefix.layers(average)
            if (channels := usable_channels(layer, evidence, count)) is not None
            and len(channels) * layer.shape[1:].numel() >= _FEWEST_VALUES * average.numel()
        )
        solved = []
        for layer, channels in islice(usable, _MOST_LAYERS):
            solved.append(solve_inputs(layer, channels, evidence, count))
            if solved[-1].residual < _EXACT:
                break
        return next((it for it in solved if it.residual < _USABLE), None)

    def _fit(
        self, prefix: Prefix, inputs: LayerInputs, evidence: Evidence, on_progress: Callable[[float], None]
    ) -> Tensor:
        # Nothing says which images of an average shared a batch, so each is fitted as if it had been alone.
        goals = inputs.maps.split(1 if evidence.contributors > 1 else len(inputs.maps))
        fit = Fit(prefix, inputs, self.knowledge, len(goals[0]))
        steps, searches = self.options.span_steps, self.options.span_searches if self.adaptive else 1
        found: list[Tensor] = []
        for goal in goals:
            found.append(fit.search(goal, steps, searches, lambda done: on_progress((len(found) + done) / len(goals))))
        batches = torch.stack(found)
        if fit.hides_scale:
            measured = matching_the_variances(batches, evidence, prefix)
            batches = filling_the_range(batches, self.knowledge.standardiser) if measured is None else measured
        return batches.flatten(0, 1)
