"""The probe rounds: victims upload, the aggregator attacks what it received, and the referee compares."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from statistics import median

import numpy as np
import torch

from splitrange.scoring.likeness import Likeness, Pixels, likeness, matched
from splitrange.settings.schema import Settings
from splitrange_orchestrator.briefing import GroundTruth
from splitrange_orchestrator.federation import Federation
from splitrange_orchestrator.leak_verdict import judge
from splitrange_orchestrator.records import InversionResult, Leak
from splitrange_orchestrator.rounds import train_and_average
from splitrange_orchestrator.schedule import Round, Schedule
from splitrange_orchestrator.victims import Victim, Victims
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
        self, settings: Settings, truth: GroundTruth, victims: Victims, schedule: Schedule, federation: Federation
    ) -> None:
        self._settings = settings
        self._truth = truth
        self._victims = victims
        self._schedule = schedule
        self._federation = federation
        self._attempts = count(1)
        self.uploads: list[Cost] = []
        self.gallery = {"original": np.concatenate([victim.images.pixels for victim in victims.each])}

    async def run(self, on_progress: Callable[[float], None]) -> InversionResult:
        settings, encryption = self._settings, self._settings.encryption
        if not settings.rounds and encryption.is_partial and encryption.mask == "shared":
            # Before any average the shared mask hides everything, which would flatter it.
            await train_and_average(replace(self._schedule.plan(1), attempt=0, thrown_away=True), self._federation)
        is_defended = bool(encryption.fraction or settings.defence.client)
        # By whether the update is defended: each attacker's name, and whether it is adaptive.
        attackers = {True: {"naive": False, "adaptive": True}}
        attackers[False] = {"undefended": True} if is_defended and settings.inversion.control else {}
        hauls = {name: _Haul() for names in attackers.values() for name in names}
        done, whole = 0, len(hauls) * len(self._victims.each)
        for group in self._groups():
            for defended, names in attackers.items():
                if names:
                    last = [await self._probe(victim, defended) for victim in group][-1]
                for position, (name, adaptive) in enumerate(names.items(), 1):

                    def progress(share: float, done: int = done, size: int = len(group)) -> None:
                        on_progress((done + share * size) / whole)

                    await self._attack(last, group, hauls[name], adaptive, position == len(names), progress)
                    done += len(group)
        on_progress(1)
        self.gallery |= {name: np.stack(haul.images) for name, haul in hauls.items()}
        return self._scored(hauls, is_defended)

    def _groups(self) -> list[Sequence[Victim]]:
        pixels = self._settings.inversion.batch_size * self._truth.spec.size**2
        size = max(1, min(_MOST_VALUES_AT_ONCE // self._truth.update_values, _MOST_PIXELS_AT_ONCE // pixels))
        return [self._victims.each[start : start + size] for start in range(0, len(self._victims.each), size)]

    async def _probe(self, victim: Victim, defended: bool) -> Round:
        inversion, client = self._settings.inversion, self._schedule.honest[victim.shard]
        probe = Probe(
            batch_size=inversion.batch_size,
            defended=defended,
            images=victim.places.tolist(),
            frozen_batch_norm=inversion.frozen_batch_norm,
        )
        number, lr = self._settings.rounds + 1, self._settings.train.lr
        plan = Round(number, [client], 1, lr, next(self._attempts), thrown_away=True, probe=probe)
        played = await train_and_average(plan, self._federation)
        self.uploads += played.uploads if defended else []
        return plan

    async def _attack(
        self,
        last: Round,
        group: Sequence[Victim],
        haul: _Haul,
        adaptive: bool,
        is_last: bool,
        on_progress: Callable[[float], None],
    ) -> None:
        spec, leading = self._truth.spec, (len(group), self._settings.inversion.batch_size)
        forms = {
            "images": Form((*leading, spec.channels, spec.size, spec.size), (torch.uint8,)),
            "labels": Form(leading, (torch.int64,)),
        }
        found = await self._federation.invert(last, adaptive, is_last, forms, on_progress)
        for victim, images, labels in zip(group, found["images"].movedim(2, -1), found["labels"], strict=True):
            haul.add(victim, images.numpy(), labels.tolist())

    def _scored(self, hauls: dict[str, _Haul], is_defended: bool) -> InversionResult:
        inversion, originals = self._settings.inversion, self.gallery["original"]
        floor = likeness(originals, np.broadcast_to(self._victims.average_image, originals.shape))
        leaks = {}
        for name, haul in hauls.items():
            scores = likeness(originals, self.gallery[name])
            labels = None if self._truth.spec.is_split else haul.labels_right / len(originals)
            leaks[name] = _leak(scores, floor, labels)
        undefended = leaks.pop("undefended", None)
        strongest = max(leaks, key=lambda name: leaks[name].psnr)
        undefended = undefended if is_defended else leaks[strongest]
        return InversionResult(
            psnr=leaks[strongest].psnr,
            ssim=leaks[strongest].ssim,
            mse=leaks[strongest].mse,
            naive_psnr=leaks["naive"].psnr,
            floor_psnr=floor.psnr.mean(),
            attack=inversion.attack,
            images=inversion.images,
            batch_size=inversion.batch_size,
            outcome=judge(list(leaks.values()), undefended),
            strongest=strongest,
            attackers=leaks,
            undefended=undefended,
            floor=_leak(floor, floor, None),
            upload_bytes=round(median(cost.sent_bytes for cost in self.uploads)),
            clear_bytes=4 * self._truth.update_values,
            defence_seconds=median(cost.defence_seconds for cost in self.uploads),
            upload_seconds=median(cost.cpu_seconds for cost in self.uploads),
        )


def _leak(scores: Likeness, floor: Likeness, labels: float | None) -> Leak:
    return Leak(
        psnr=scores.psnr.mean(),
        ssim=scores.ssim.mean(),
        mse=scores.mse.mean(),
        each_psnr=scores.psnr.tolist(),
        leaked=scores.beats(floor).sum(),
        labels=labels,
    )
