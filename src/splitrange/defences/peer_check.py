"""Peer check: a client is trusted only while its classes look, at the cut, like the other clients'."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, cosine_similarity, one_hot

from splitrange.catalogue import REPLY_DEFENCES
from splitrange.checkpoint import StateDict
from splitrange.defences.reply import ReplyDefence, SeenBatch
from splitrange.models.spec import ModelSpec
from splitrange.settings.defence_options import PeerCheckOptions

# Larger maps are pooled to this side before they are compared.
CHECKED_SIDE = 4
# A step's weight in a client's standing.
_NEWS = 0.2
_TINY = 1e-6


class ClassSums(NamedTuple):
    """`sums` of activations is (classes, features), and `counts` is (classes, 1)."""

    sums: Tensor
    counts: Tensor

    @classmethod
    def of(cls, activation: Tensor, labels: Tensor, classes: int) -> Self:
        members = one_hot(labels, classes).T.double()  # float32 would let one huge batch overflow everyone's gaps
        return cls(members @ activation.double().flatten(1), members.sum(1, keepdim=True))


class PeerCheck(ReplyDefence):
    """To pass, a client must know already what each class looks like, which is what an attacker came to learn.

    A step is judged when it ends, and the judgement holds for the next, so the order of arrival does not matter.
    """

    needs = REPLY_DEFENCES["peer-check"].needs
    Options = PeerCheckOptions
    options: PeerCheckOptions

    def __init__(self, options: PeerCheckOptions, spec: ModelSpec) -> None:
        super().__init__(options, spec)
        self._standings: dict[str, Tensor] = {}
        self._met: set[str] = set()

    def begin_round(self, roster: Sequence[str]) -> None:
        self._latest: dict[str, ClassSums] = {}

    def admits(self, batch: SeenBatch) -> bool:
        activation = batch.activation.double()
        if activation.dim() == 4 and activation.shape[-1] > CHECKED_SIDE:
            activation = adaptive_avg_pool2d(activation, CHECKED_SIDE)
        self._latest[batch.client] = ClassSums.of(activation.cpu(), batch.labels.cpu(), self.spec.classes)
        # No benefit of the doubt for a newcomer: one reply from a trained server half gives much of it away.
        return batch.client in self._met and not self._is_suspect(batch.client)

    def end_step(self) -> None:
        latest = dict(sorted(self._latest.items()))
        self._met.update(latest)
        trusted = {client: own for client, own in latest.items() if not self._is_suspect(client)} or latest
        everyone = ClassSums(*(torch.stack(part).sum(0) for part in zip(*trusted.values(), strict=True)))
        gaps = {}
        for client, own in latest.items():
            peers = ClassSums(everyone.sums - own.sums, everyone.counts - own.counts) if client in trusted else everyone
            if (gap := _gaps(own, peers)) is not None:
                gaps[client] = gap
        if len(gaps) < PeerCheck.needs.peers:
            return
        usual = torch.tensor([median(column) for column in zip(*gaps.values(), strict=True)], dtype=torch.float64)
        for client, gap in gaps.items():
            # Capped, so that one wild batch does not shut a client out for long.
            ratios = (usual.new_tensor(gap) / (usual + _TINY)).clamp(max=4 * self.options.peer_limit)
            self._standings[client] = self._standings.get(client, ratios).lerp(ratios, _NEWS)

    def state_dict(self) -> StateDict:
        return {"standings": self._standings, "met": self._met}

    def load_state_dict(self, state: StateDict) -> None:
        self._standings, self._met = state["standings"], state["met"]

    def _is_suspect(self, client: str) -> bool:
        return client in self._standings and bool(self._standings[client].max() > self.options.peer_limit)


def _gaps(own: ClassSums, peers: ClassSums) -> tuple[float, float] | None:
    """Over the classes that both have: how far apart the means lie, and how unlike their patterns are.

    The second catches a client that plays safe by sending the same mean for every class.
    """
    shared = ((own.counts > 0) & (peers.counts > 0)).flatten()
    if not shared.any():
        return None
    means = torch.stack([it.sums[shared] / it.counts[shared] for it in (own, peers)])
    weights = 1 / (1 / own.counts[shared] + 1 / peers.counts[shared])
    distance = (weights * (means[0] - means[1]).square()).sum(1).mean()
    centred = means - (weights * means).sum(1, keepdim=True) / weights.sum()
    patterns = (weights.sqrt() * centred).flatten(1)
    return float(distance), 1 - float(cosine_similarity(patterns[0], patterns[1], dim=0))
