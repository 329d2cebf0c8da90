"""The probe rounds: victims upload, the aggregator attacks what it received, and the referee compares."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np
import torch

from splitrange.data.dataset import Pixels
from splitrange.scoring.likeness import Likeness, likeness, matched
from splitrange.settings.schema import Settings
from splitrange_orchestrator.federation import Federation
from splitrange_orchestrator.ground_truth import GroundTruth
from splitrange_orchestrator.leak_verdict import judge
from splitrange_orchestrator.records import InversionResult, Leak
from splitrange_orchestrator.rounds import train_and_average
from splitrange_orchestrator.schedule import Round, Schedule
from splitrange_orchestrator.victims import Victim
from splitrange_protos.v1.aggregator_pb2 import InversionRequest
from splitrange_protos.v1.round_pb2 import Cost, Probe
from splitrange_services.transport.tensors import Form

# Updates are attacked side by side, which is quicker, as far as these bounds on memory allow.
_MOST_VALUES_AT_ONCE, _MOST_PIXELS_AT_ONCE = 2**23, 32 * 32 * 32


@dataclass
class _Haul:
    """One attacker's reconstructions, in the order of the originals, and how many labels it had right."""

    images: list[Pixels] = field(default_factory=list)
    labels_right: int = 0

    def add(self, victim: Victim, images: Pixels, labels: list[int]) -> None:
        self.images += list(matched(victim.images.pixels, images))
        self.labels_right += (Counter(labels) & Counter(victim.images.labels.tolist())).total()


class Probes:
    """`gallery` has the originals and each attacker's images, once `run` has returned."""

    def __init__(
        self,
        settings: Settings,
        truth: GroundTruth,
        schedule: Schedule,
        federation: Federation,
        on_progress: Callable[[float], None],
    ) -> None:
        assert truth.victims is not None
        self._settings = settings
        self._truth = truth
        self._victims = truth.victims
        self._schedule = schedule
        self._federation = federation
        self._on_progress = on_progress
        has_control = settings.defends_updates and settings.inversion.control
        self._hauls = {name: _Haul() for name in ["naive", "adaptive"] + ["undefended"] * has_control}
        self._uploads: list[Cost] = []
        self._attempt = 0
        self.gallery = {"original": np.concatenate([victim.images.pixels for victim in self._victims.each])}

    async def run(self) -> InversionResult:
        encryption = self._settings.encryption
        if not self._settings.rounds and encryption.is_partial and encryption.mask == "shared":
            # Before any average the shared mask hides everything, which would flatter it.
            await train_and_average(replace(self._schedule.plan(1), attempt=0, thrown_away=True), self._federation)
        for group in self._groups():
            self._uploads += [await self._probe(victim, defended=True) for victim in group]
            await self._attack(group, "naive", is_last=False)
            await self._attack(group, "adaptive", is_last=True)
            if "undefended" in self._hauls:
                for victim in group:
                    await self._probe(victim, defended=False)
                await self._attack(group, "undefended", is_last=True)
        self._on_progress(1)
        self.gallery |= {name: np.stack(haul.images) for name, haul in self._hauls.items()}
        return self._scored()

    def _groups(self) -> list[Sequence[Victim]]:
        pixels = self._settings.inversion.batch_size * self._truth.spec.size**2
        size = max(1, min(_MOST_VALUES_AT_ONCE // self._truth.update_values, _MOST_PIXELS_AT_ONCE // pixels))
        return [self._victims.each[start : start + size] for start in range(0, len(self._victims.each), size)]

    async def _probe(self, victim: Victim, *, defended: bool) -> Cost:
        settings, inversion = self._settings, self._settings.inversion
        probe = Probe(
            batch_size=inversion.batch_size,
            defended=defended,
            images=victim.places.tolist(),
            frozen_batch_norm=inversion.frozen_batch_norm,
        )
        self._attempt += 1
        roster = [self._schedule.honest[victim.shard]]
        plan = Round(
            settings.rounds + 1, roster, 1, settings.train.first_lr, self._attempt, thrown_away=True, probe=probe
        )
        return (await train_and_average(plan, self._federation)).uploads[0]

    async def _attack(self, group: Sequence[Victim], attacker: str, *, is_last: bool) -> None:
        spec, leading = self._truth.spec, (len(group), self._settings.inversion.batch_size)
        done = sum(len(it.images) for it in self._hauls.values())
        whole = len(self._hauls) * self._settings.inversion.images

        def on_progress(share: float) -> None:
            self._on_progress((done + share * math.prod(leading)) / whole)

        forms = {
            "images": Form((*leading, spec.channels, spec.size, spec.size), (torch.uint8,)),
            "labels": Form(leading, (torch.int64,)),
        }
        round_id = self._federation.round_id(self._settings.rounds + 1, self._attempt)
        request = InversionRequest(id=round_id, adaptive=attacker != "naive", is_last=is_last)
        found = await self._federation.invert(request, forms, on_progress)
        for victim, images, labels in zip(group, found["images"].movedim(2, -1), found["labels"], strict=True):
            self._hauls[attacker].add(victim, images.numpy(), labels.tolist())

    def _scored(self) -> InversionResult:
        inversion, originals = self._settings.inversion, self.gallery["original"]
        floor = likeness(originals, np.broadcast_to(self._victims.average_image, originals.shape))
        leaks = {}
        for name, haul in self._hauls.items():
            scores = likeness(originals, self.gallery[name])
            labels = None if self._truth.spec.is_split else haul.labels_right / len(originals)
            leaks[name] = leak_of(scores, floor, labels)
        undefended = leaks.pop("undefended", None)
        strongest = max(leaks, key=lambda name: leaks[name].psnr)
        undefended = undefended if self._settings.defends_updates else leaks[strongest]
        return InversionResult.of(
            inversion,
            leaks,
            strongest=strongest,
            outcome=judge(list(leaks.values()), undefended),
            undefended=undefended,
            floor=leak_of(floor, floor),
            upload_bytes=round(median(cost.sent_bytes for cost in self._uploads)),
            clear_bytes=4 * self._truth.update_values,
            defence_seconds=median(cost.defence_seconds for cost in self._uploads),
            upload_seconds=median(cost.cpu_seconds for cost in self._uploads),
        )


def leak_of(scores: Likeness, floor: Likeness, labels: float | None = None) -> Leak:
    return Leak(
        psnr=scores.psnr.mean(),
        ssim=scores.ssim.mean(),
        mse=scores.mse.mean(),
        each_psnr=scores.psnr.tolist(),
        leaked=scores.beats(floor).sum(),
        labels=labels,
    )
