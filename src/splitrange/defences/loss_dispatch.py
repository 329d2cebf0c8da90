"""Loss-based gradient dispatching (Li et al., AAAI 2024)."""

from collections.abc import Sequence
from statistics import fmean

from torch import Tensor

from splitrange.checkpoint import StateDict
from splitrange.defences.reply import ReplyDefence, SeenBatch
from splitrange.settings.defence_options import LossDispatchOptions


class LossDispatch(ReplyDefence):
    """Withholds replies to batches that are suspiciously easy: generators learn to make just those."""

    Options = LossDispatchOptions
    options: LossDispatchOptions

    def begin_round(self, roster: Sequence[str]) -> None:
        # Each client's latest, since under `v2` they are not in step.
        self._losses: dict[str, float] = {}

    def admits(self, batch: SeenBatch) -> bool:
        self._losses[batch.client] = batch.loss
        return True

    def reply(self, batch: SeenBatch, gradient: Tensor) -> Tensor | None:
        return None if batch.loss < self.threshold else gradient

    def end_step(self) -> None:
        # fmean rounds once, so the order of arrival leaves no trace.
        self.threshold = self.options.beta * fmean(self._losses.values())

    def state_dict(self) -> StateDict:
        return {"threshold": self.threshold}

    def load_state_dict(self, state: StateDict) -> None:
        self.threshold = state["threshold"]
