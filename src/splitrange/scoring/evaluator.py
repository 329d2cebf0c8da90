"""Running the target and a surrogate on the test images."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from splitrange.compute import Compute
from splitrange.data.batches import Batch, Standardiser
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.data.partition import stratified_order
from splitrange.defences.activation import defended_half
from splitrange.defences.client import ClientDefence
from splitrange.errors import DivergedError
from splitrange.models.halves import State, build_halves
from splitrange.models.spec import ModelSpec
from splitrange.scoring.scores import Labels

_PIXELS_A_BATCH, _FEWEST_A_BATCH = 128 * 32 * 32, 4
_IMAGES_TO_ADAPT = 512


class Predictions(NamedTuple):
    target: Labels
    surrogate: Labels | None


class Evaluator:
    """Always computes in float32, so that the saved models give the reported scores.

    The client half has the layers of the `defences`. Any noise of theirs is from torch, which the caller seeds.
    """

    def __init__(
        self,
        spec: ModelSpec,
        test: Images,
        statistics: PixelStatistics,
        device: str,
        defences: Sequence[ClientDefence] = (),
    ) -> None:
        self.compute = Compute.choose(device, "float32")
        self.standardiser = Standardiser(statistics, self.compute.device)
        halves = defended_half(spec, defences, self.compute), *(build_halves(spec).server for _ in range(2))
        self.client, self.target, self.surrogate = (
            self.compute.place(it).eval().requires_grad_(False) for it in halves
        )
        self.batch_size = max(_FEWEST_A_BATCH, _PIXELS_A_BATCH // spec.size**2)
        self.size = spec.size
        self._test = test
        self._mixed_order = stratified_order(test, np.random.default_rng(0))

    def test_batches(self, count: int | None = None) -> Iterator[Batch]:
        """All the test images in their order, or always the same `count` of them, with the classes in proportion."""
        images = self._test if count is None else self._test.take(self._mixed_order[:count])
        for part in images.slices(self.batch_size):
            pixels, labels = torch.from_numpy(part.pixels).permute(0, 3, 1, 2), torch.from_numpy(part.labels)
            yield Batch(self.standardiser.to_inputs(self.compute.move(pixels)), self.compute.move(labels))

    @torch.no_grad()
    def evaluate(self, client_half: State, server_half: State, surrogate: State | None) -> Predictions:
        """The surrogate stands behind the averaged client half, which every client holds."""
        self.client.load_state_dict(client_half)
        self.target.load_state_dict(server_half)
        heads = [self.target]
        if surrogate is not None:
            self.surrogate.load_state_dict(surrogate)
            heads.append(self.surrogate)
        target, *stolen = self.predict(self.client, heads)
        return Predictions(target, stolen[0] if stolen else None)

    @torch.no_grad()
    def adapted_surrogate(self, half: nn.Module) -> nn.Module | None:
        """A copy whose batch norm has the statistics of the images that it is asked about, as any user of it can give
        it. It is told no label. `None` if it has no batch norm.
        """
        if not any(getattr(layer, "running_mean", None) is not None for layer in self.surrogate.modules()):
            return None
        batches = (half(images) for images, _ in self.test_batches(_IMAGES_TO_ADAPT) if len(images) > 1)
        update_bn(batches, adapted := deepcopy(self.surrogate))
        return adapted

    @torch.no_grad()
    def predict(self, half: nn.Module, heads: Sequence[Callable[[Tensor], Tensor]]) -> list[Labels]:
        """Each head's answers for the test images, behind that half."""
        predicted = []
        for images, _ in self.test_batches():
            # Many a model breaks on a batch of one, where `squeeze()` drops the batch's own dimension.
            activation = half(images if len(images) > 1 else torch.cat([images, images]))
            logits = torch.stack([head(activation)[: len(images)] for head in heads])
            if not logits.isfinite().all():
                raise DivergedError("a model's output on the test images is not finite")
            predicted.append(logits.argmax(-1))
        return list(torch.cat(predicted, 1).cpu().numpy())
