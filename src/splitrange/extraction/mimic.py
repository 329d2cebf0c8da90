"""`emgan-plus` for an attacker who has read `peer-check` and `local-heads`."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool1d, cross_entropy

from splitrange.checkpoint import StateDict
from splitrange.data.batches import Batch
from splitrange.defences.peer_check import CHECKED_SIDE, ClassSums
from splitrange.extraction.attack import AttackerKnowledge
from splitrange.extraction.emgan_plus import EmganPlus
from splitrange.extraction.naturalness import Naturalness
from splitrange.settings.attack_options import MimicOptions
from splitrange.training.behaviour import Turn

_MEMORY = 0.8
# A class mean from n real images is trusted by n / (n + this).
_DOUBT = 0.25
# How far the disguise slips with each reply, and how far above the point at which it was caught it then stays.
_SLIP, _CAUTION = 0.02, 0.3


class Mimic(EmganPlus):
    """It moves each class of a batch to its best guess of the honest clients' mean, which is all that is checked.

    Given no reply, it teaches its generators to make natural images that its own surrogate can tell apart. That
    finds groups, though not their names.
    """

    Options = MimicOptions
    options: MimicOptions

    def __init__(self, options: MimicOptions, knowledge: AttackerKnowledge) -> None:
        # New generators would know no classes, and be caught, unless real images show it where the classes lie.
        super().__init__(options if knowledge.samples else options.model_copy(update={"renew_at": 1}), knowledge)
        each = len(knowledge.samples or ()) / knowledge.spec.classes
        self._contrast = each / (each + _DOUBT) if each else options.mimic_contrast
        self._known: ClassSums | None = None
        # The share of the shift that is made. Without real images, a thief that is caught may never get back in.
        self._disguise, self._least_disguise = 1.0, 0.0 if each else 1.0

    def begin_round(self, turn: Turn) -> None:
        super().begin_round(turn)
        self._naturalness = Naturalness(turn.client_half)

    def activate(self, query: Batch, client_half: nn.Module) -> Tensor:
        activation, self._unnaturalness = self._naturalness.activate(query.images)
        classes, evidence = self.knowledge.spec.classes, (activation.detach(), self._meant)
        if self.knowledge.samples:
            real = self.knowledge.samples.draw(len(activation))
            evidence = client_half(real.images), real.labels
        sent = ClassSums.of(activation.detach(), query.labels, classes)
        shifts = self._guess_means(ClassSums.of(*evidence, classes)) - sent.sums / sent.counts.clamp(min=1)
        shifts = self._disguise * _checked_part(shifts.view(-1, *activation.shape[1:]))
        return activation + shifts[query.labels].to(activation)

    def _guess_means(self, new: ClassSums) -> Tensor:
        """Drawn towards the mean of all classes, which is the safe guess."""
        old = self._known
        self._known = sums, counts = (
            ClassSums(*(_MEMORY * a + b for a, b in zip(old, new, strict=True))) if old else new
        )
        overall = sums.sum(0) / counts.sum()
        return overall.lerp(torch.where(counts > 0, sums / counts, overall), self._contrast)

    def learn(self, query: Batch, activation: Tensor, gradient: Tensor | None) -> None:
        super().learn(query, activation, gradient)
        self._adjust_disguise(is_answered=gradient is not None)
        if gradient is None:
            at_cut = activation.detach().requires_grad_()
            with self.knowledge.compute.autocast():
                loss = cross_entropy(self._matcher.surrogate(at_cut).float(), query.labels)
            (own_reply,) = torch.autograd.grad(loss, at_cut)
            self._teach_generator(activation, own_reply, self.options.mimic_naturalness * self._unnaturalness)

    def _adjust_disguise(self, *, is_answered: bool) -> None:
        """A shift gives its label away, and so makes the replies say less. It is kept as small as the server allows."""
        if not is_answered and self._disguise < 1:
            self._least_disguise = min(1, self._disguise + _CAUTION)
        self._disguise = max(self._least_disguise, self._disguise - _SLIP) if is_answered else 1

    def state_dict(self) -> StateDict:
        disguise = self._disguise, self._least_disguise
        return super().state_dict() | {"known": self._known and tuple(self._known), "disguise": disguise}

    def load_state_dict(self, state: StateDict) -> None:
        super().load_state_dict(state)
        self._known = state["known"] and ClassSums(*state["known"])
        self._disguise, self._least_disguise = state["disguise"]


def _checked_part(shifts: Tensor) -> Tensor:
    """The smallest shifts that look the same to the check. The rest would only spoil the queries."""
    if shifts.dim() != 4 or shifts.shape[-1] <= CHECKED_SIDE:
        return shifts
    poolings = (adaptive_avg_pool1d(torch.eye(side).to(shifts), CHECKED_SIDE) for side in shifts.shape[2:])
    rows, columns = (it @ it.pinverse() for it in poolings)
    return rows @ shifts @ columns
