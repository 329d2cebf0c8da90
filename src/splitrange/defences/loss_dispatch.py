"""Loss-based gradient dispatching (Li et al., AAAI 2024)."""

from statistics import fmean

from torch import Tensor

from splitrange.defences.reply import ReplyDefence, SeenBatch
from splitrange.settings.schema import ReplyDefenceSettings


class LossDispatch(ReplyDefence):
    """Withholds replies to batches that are suspiciously easy: generators learn to make just those."""

    def __init__(self, options: ReplyDefenceSettings) -> None:
        super().__init__(options)
        self._losses: list[float] = []

    def reply(self, batch: SeenBatch, gradient: Tensor) -> Tensor | None:
        self._losses.append(batch.loss)
        return None if batch.loss < self.threshold else gradient

    def end_step(self) -> None:
        # fmean rounds once, so the order of arrival leaves no trace.
        self.threshold = self.options.beta * fmean(self._losses)
        self._losses.clear()
