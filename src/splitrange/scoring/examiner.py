"""Running the target and the surrogate on the test images."""

import torch

from splitrange.compute import Compute
from splitrange.data.batches import Standardiser
from splitrange.data.dataset import Images, PixelStatistics
from splitrange.errors import DivergedError
from splitrange.models.halves import State, build_halves
from splitrange.models.spec import ModelSpec
from splitrange.scoring.scores import Score, SurrogateScore, score, score_surrogate

_PIXELS_A_BATCH = 128 * 32 * 32


class Examiner:
    """Always computes in float32, so that the saved models give the reported scores."""

    def __init__(self, spec: ModelSpec, test: Images, statistics: PixelStatistics, device: str) -> None:
        self._compute = Compute.choose(device, "float32")
        self._test = test
        self._standardiser = Standardiser(statistics, self._compute.device)
        self._client, self._target = (self._compute.place(half).eval() for half in build_halves(spec))
        self._surrogate = self._compute.place(build_halves(spec).server).eval()
        self._batch_size = max(1, _PIXELS_A_BATCH // spec.size**2)

    @torch.no_grad()
    def examine(
        self, client_half: State, server_half: State, surrogate: State | None
    ) -> tuple[Score, SurrogateScore | None]:
        """The surrogate stands behind the averaged client half, which every client holds."""
        self._client.load_state_dict(client_half)
        self._target.load_state_dict(server_half)
        heads = [self._target]
        if surrogate is not None:
            self._surrogate.load_state_dict(surrogate)
            heads.append(self._surrogate)
        predicted = []
        for pixels in torch.from_numpy(self._test.pixels).split(self._batch_size):
            activation = self._client(self._standardiser.to_inputs(self._compute.move(pixels.permute(0, 3, 1, 2))))
            logits = torch.stack([head(activation) for head in heads])
            if not logits.isfinite().all():
                raise DivergedError("a model's output on the test images is not finite")
            predicted.append(logits.argmax(-1))
        target, *stolen = torch.cat(predicted, 1).cpu().numpy()
        truth = self._test.labels
        return score(target, truth), score_surrogate(stolen[0], target, truth) if stolen else None
