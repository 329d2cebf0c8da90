"""The probe rounds: victims upload, the aggregator attacks each update and their average, and the referee compares."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np
import torch

from splitrange.data.dataset import Pixels
from splitrange.preflight.model_checks import update_attacks
from splitrange.scoring.likeness import matched
from splitrange.seeds import random_stream
from splitrange_orchestrator.evaluation.leak_scores import (
    Comparison,
    floor_of,
    inversion_result,
    leak_of,
    mismatch_turns,
    picked_out,
)
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Round, Schedule
from splitrange_orchestrator.experiment.victims import Victim
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.round import train_and_average
from splitrange_orchestrator.results.records import InversionResult, Leak
from splitrange_orchestrator.verdicts.leak_outcome import AVERAGE, UNDEFENDED, worst_attacker
from splitrange_protos.v1.aggregator_pb2 import InversionRequest
from splitrange_protos.v1.round_pb2 import Cost, Probe, RoundKind
from splitrange_services.transport.tensors import TensorSpec

# Updates are attacked side by side, which is quicker, as far as these bounds on memory allow.
_MOST_VALUES_AT_ONCE, _MOST_PIXELS_AT_ONCE = 2**23, 32 * 32 * 32

_SINGLE = ("naive", "adaptive")

# The victims whose images are in one update or average.
Roster = Sequence[Victim]


@dataclass
class _Reconstructions:
    """One attacker's reconstructions, an array for each update or average, in the order of the `originals`."""

    originals: list[Pixels] = field(default_factory=list)
    images: list[Pixels] = field(default_factory=list)
    true_labels: list[int] = field(default_factory=list)
    labels_right: int = 0
    declined: int = 0

    def add(self, roster: Roster, images: Pixels, labels: list[int], is_declined: bool) -> None:
        self.declined += is_declined * len(images)
        self.originals.append(np.concatenate([victim.images.pixels for victim in roster]))
        self.images.append(matched(self.originals[-1], images))
        true = [label for victim in roster for label in victim.images.labels.tolist()]
        self.true_labels += true
        self.labels_right += (Counter(labels) & Counter(true)).total()


class UpdateProbes:
    """`gallery` has the originals and each attacker's images from its best attack, once `run` has returned."""

    def __init__(
        self,
        experiment: Experiment,
        truth: GroundTruth,
        schedule: Schedule,
        federation: Federation,
        on_progress: Callable[[float], None],
        attempts: Iterator[int],
    ) -> None:
        assert truth.victims is not None
        self._settings = settings = experiment.settings
        self._truth = truth
        self._victims = truth.victims
        self._schedule = schedule
        self._federation = federation
        self._on_progress = on_progress
        has_control = settings.defends_updates and settings.inversion.control
        attackers, self._attacks = (
            [*_SINGLE, *[UNDEFENDED] * has_control],
            update_attacks(settings, experiment.model_info),
        )
        averaged = sum(len(victim.places) for roster in self._victims.averages for victim in roster)
        self._images_to_attack = len(self._attacks) * (len(attackers) * settings.inversion.images + averaged)
        attackers += [AVERAGE] * bool(averaged)
        #: By attacker, and then by attack.
        self._found = {name: {attack: _Reconstructions() for attack in self._attacks} for name in attackers}
        self._uploads: list[Cost] = []
        self._attempts, self._attempt = attempts, 0
        self.gallery: dict[str, Pixels] = {}

    async def run(self) -> InversionResult:
        encryption = self._settings.encryption
        # Without noise on the clear part, no mask changes an average.
        if not self._settings.rounds and encryption.is_partial and (encryption.mask == "shared" or encryption.noise):
            # Before any average the shared mask hides everything, which would flatter it.
            warm_up = replace(self._schedule.plan(1), attempt=0, kind=RoundKind.WARM_UP)
            await train_and_average(warm_up, self._federation)
        for group in self._groups([[victim] for victim in self._victims.each]):
            self._uploads += [await self._probe(roster, Probe(defended=True)) for roster in group]
            await self._attack(group, "naive", is_last=False)
            await self._attack(group, "adaptive")
            if UNDEFENDED in self._found:
                for roster in group:
                    await self._probe(roster, Probe(defended=False))
                await self._attack(group, UNDEFENDED)
        for group in self._groups(self._victims.averages):
            for roster in group:
                await self._probe(roster, Probe(defended=True, averaged=True))
            await self._attack(group, AVERAGE)
        self._on_progress(1)
        return self._scored()

    def _groups(self, rosters: Sequence[Roster]) -> Iterator[Sequence[Roster]]:
        pixels = max(map(len, rosters), default=1) * self._settings.inversion.batch_size * self._truth.spec.size**2
        size = max(1, min(_MOST_VALUES_AT_ONCE // self._truth.update_values, _MOST_PIXELS_AT_ONCE // pixels))
        return (rosters[start : start + size] for start in range(0, len(rosters), size))

    async def _probe(self, roster: Roster, probe: Probe) -> Cost:
        settings, inversion = self._settings, self._settings.inversion
        probe.batch_size, probe.frozen_batch_norm = inversion.batch_size, inversion.frozen_batch_norm
        self._attempt = next(self._attempts)
        images = {self._schedule.honest[victim.shard]: victim.places.tolist() for victim in roster}
        plan = Round.of_probe(settings, self._attempt, probe, images)
        return (await train_and_average(plan, self._federation)).uploads[0]

    async def _attack(self, group: Sequence[Roster], attacker: str, *, is_last: bool = True) -> None:
        for attack in self._attacks:
            await self._run_attack(group, attacker, attack, is_last=is_last and attack == self._attacks[-1])

    async def _run_attack(self, group: Sequence[Roster], attacker: str, attack: str, *, is_last: bool) -> None:
        spec, leading = self._truth.spec, (len(group), len(group[0]) * self._settings.inversion.batch_size)
        done = sum(len(images) for each in self._found.values() for found in each.values() for images in found.images)

        def on_progress(share: float) -> None:
            self._on_progress((done + share * math.prod(leading)) / self._images_to_attack)

        specs = {
            "images": TensorSpec((*leading, spec.channels, spec.size, spec.size), (torch.uint8,)),
            "labels": TensorSpec(leading, (torch.int64,)),
            "declined": TensorSpec(leading[:1], (torch.uint8,)),
        }
        round_id = self._federation.round_id(self._settings.rounds + 1, self._attempt)
        request = InversionRequest(id=round_id, adaptive=attacker != "naive", is_last=is_last, attack=attack)
        found = await self._federation.invert(request, specs, on_progress)
        parts = found["images"].movedim(2, -1), found["labels"], found["declined"]
        for roster, images, labels, declined in zip(group, *parts, strict=True):
            self._found[attacker][attack].add(roster, images.numpy(), labels.tolist(), bool(declined))

    def _scored(self) -> InversionResult:
        every = {name: {attack: self._leak(it) for attack, it in each.items()} for name, each in self._found.items()}
        best = {name: worst_attacker(each) for name, each in every.items()}
        leaks = {name: every[name][attack] for name, attack in best.items()}
        found = {name: self._found[name][attack] for name, attack in best.items()}
        self.gallery = {name: np.concatenate(it.images) for name, it in found.items()}
        # The averages are of the same images first, and of more if those do not fill them.
        self.gallery["original"] = np.concatenate(found.get(AVERAGE, found["naive"]).originals)
        undefended, originals = leaks.pop(UNDEFENDED, None), np.concatenate(found["naive"].originals)
        if not self._settings.defends_updates:
            undefended = leaks[worst_attacker({name: leaks[name] for name in _SINGLE})]
        return inversion_result(
            self._settings.inversion,
            leaks,
            of="average" if worst_attacker(leaks) == AVERAGE else "update",
            by=best[worst_attacker(leaks)],
            attacks={attack: {name: each[attack] for name, each in every.items()} for attack in self._attacks},
            floor=floor_of(originals, self._guesses(originals)),
            undefended=undefended,
            contributors=max(map(len, self._victims.averages), default=None),
            untested=self._victims.why_no_averages,
            upload_bytes=round(median(cost.sent_bytes for cost in self._uploads)),
            clear_bytes=4 * self._truth.update_values,
            defence_seconds=median(cost.defence_seconds for cost in self._uploads),
            upload_seconds=median(cost.cpu_seconds for cost in self._uploads),
        )

    def _leak(self, found: _Reconstructions) -> Leak:
        originals, random = np.concatenate(found.originals), random_stream(self._settings.seed, "mismatches")
        others = self._victims.others

        def mismatch(images: Pixels) -> Comparison:
            strangers = others.take(random.integers(len(others), size=len(images))).pixels
            return Comparison(strangers, matched(strangers, images), self._guesses(strangers))

        leak = leak_of(
            true := Comparison(originals, np.concatenate(found.images), self._guesses(originals)),
            map(mismatch, found.images * mismatch_turns(len(originals))),
            labels=None if self._truth.spec.is_split else found.labels_right / len(originals),
        )
        leak.picked_out = picked_out(true, lambda: self._victims.strangers(np.array(found.true_labels), random))
        leak.declined = found.declined
        return leak

    def _guesses(self, originals: Pixels) -> Pixels:
        return np.broadcast_to(self._victims.average_image, originals.shape)
