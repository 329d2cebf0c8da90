"""The cuts, defences and attacks that an audit tries, and the settings of each run."""

import re
from collections.abc import Sequence

import numpy as np

from splitrange.catalogue import (
    AGAINST_ACTIVATIONS,
    AGAINST_DEFENCES,
    AGAINST_LINEAR_HALF,
    CLIENT_DEFENCES,
    STRONGEST,
    WITH_OTHER_IMAGES,
)
from splitrange.data.partition import share_out
from splitrange.errors import InputError
from splitrange.models.cuts import Cut, list_cuts
from splitrange.models.halves import build_model
from splitrange.settings.loading import Values, flatten, validate
from splitrange.settings.schema import Settings
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.audit.records import Candidate, CutFinding, Theft
from splitrange_orchestrator.experiment.prepare import Experiment, chosen_images

_MOST_CUTS = 10


class Trials:
    """`written` are the settings before `auto` was settled."""

    def __init__(self, experiment: Experiment, written: Settings) -> None:
        self._experiment = experiment
        self._settings = settings = experiment.settings
        self._written = written
        self.own_cut, self.cuts = self._cuts()
        self.own_defences = own = [*settings.defence.client, *({settings.defence.reply} - {"none"})]
        self.defences = list(map(list, dict.fromkeys([(), tuple(own), *((it,) for it in settings.audit.defences)])))
        train = chosen_images(experiment).train
        shards = share_out(train, settings).honest
        self._images = min(settings.audit.images, len(train) // 2, min(map(len, shards)) * len(shards))
        # Every real client has images, though no more than its share of them.
        self.samples = settings.attack.samples or min(settings.attack.floor_samples, len(train) // (len(shards) + 1))
        self.seeds = [settings.seed + it for it in range(settings.audit.seeds)]

    def _cuts(self) -> tuple[CutFinding, list[CutFinding]]:
        """Always with the first, which is the decoder's control, and the settings' own."""
        spec = self._experiment.spec
        every, by_name = list_cuts(build_model(spec), spec)
        counted = [cut for cut in every if cut.is_counted]
        known = by_name | {cut.written: cut for cut in every} | {str(cut.layers): cut for cut in counted}
        if unknown := [wish for wish in self._settings.audit.cuts if wish not in known]:
            raise InputError(f"audit.cuts has {unknown[0]}, which is no cut; `splitrange run --dry-run` lists them")
        spread = [counted[place] for place in np.linspace(0, len(counted) - 1, _MOST_CUTS).round().astype(int)]
        own = known[str(self._experiment.model_info.cut)]
        wanted = {counted[0], own, *([known[wish] for wish in self._settings.audit.cuts] or spread)}
        findings = {cut: self._finding(cut) for cut in every if cut in wanted}
        return findings[own], list(findings.values())

    def _finding(self, cut: Cut) -> CutFinding:
        written = cut.layers if self._experiment.spec.is_built_in else cut.written
        return CutFinding(cut=written, layers=cut.layers, is_counted=cut.is_counted, shape=cut.shape, work=cut.work)

    def attacks_on(self, candidate: Candidate) -> list[tuple[str, int]]:
        """Each with its count of real images: the strongest that we have, and the settings' own plug-in."""
        first, own = AGAINST_DEFENCES if candidate.defences else STRONGEST, self._settings.attack
        attacks = [(first, 0), *[(first, self.samples)] * bool(self.samples)]
        if self._with(candidate, {}).sends_replies:
            is_linear = any(
                it.cut == candidate.cut and it.layers == self._experiment.model_info.linear_server_cut and it.is_counted
                for it in self.cuts
            )
            # Where it applies it is the strongest, unless a defence of the replies stands in its way.
            place = 0 if is_linear and not candidate.defences else len(attacks)
            attacks.insert(place, (AGAINST_LINEAR_HALF if is_linear else WITH_OTHER_IMAGES, 0))
        return attacks + [(own.name, own.samples)] * is_plugin(own.name)

    def training(self, candidate: Candidate, *, with_decoder: bool) -> Settings:
        return self._with(candidate, self._decoder() if with_decoder else {})

    def decoding(self, cut: CutFinding, weights: str) -> Settings:
        untrained = {"rounds": 0, "model.weights": weights, "encryption.fraction": 0, "encryption.noise": 0}
        return self._decoding(cut, untrained)

    def decoding_early(self, cut: CutFinding) -> Settings | None:
        """`None` if round 1 is the last."""
        return self._decoding(cut, {"rounds": 1, "attack.floor_samples": 0}) if self._settings.rounds > 1 else None

    def attacking(self, candidate: Candidate, theft: Theft) -> Settings:
        return self._with(candidate, self._attack(theft.attack, theft.samples) | {"attack.floor_samples": 0})

    def recommended(self, candidate: Candidate) -> Settings:
        """Running it repeats the attack that came nearest to its limit, with every update encrypted."""
        worst = candidate.model_copy(update={"thefts": [it for it in candidate.thefts if it.sends_queries]}).worst_theft
        attack = self._attack(*((worst.attack, worst.samples) if worst else self.attacks_on(candidate)[0]))
        return self._with(candidate, attack | {"attack.control": True, "encryption.fraction": 1, "encryption.noise": 0})

    def _attack(self, name: str, samples: int) -> Values:
        """The thief's images are taken out of the honest clients' shards."""
        settings, counts = self._settings, self._experiment.counts
        each, left = settings.clients.samples, (counts.train_samples - samples) // settings.clients.count
        return {
            "attack.name": name,
            "attack.samples": samples,
            "attack.generators": settings.attack.generators or int(not samples),
            "clients.samples": each and min(each, left),
        }

    def _decoding(self, cut: CutFinding, changes: Values) -> Settings:
        candidate = Candidate(cut=cut.cut, layers=cut.layers, defences=[])
        return self._with(candidate, self._decoder() | {"train.frozen_rounds": 0} | changes)

    def _decoder(self) -> Values:
        keys = {"attack": AGAINST_ACTIVATIONS, "images": self._images, "batch_size": 1, "control": False}
        return {f"inversion.{key}": value for key, value in keys.items()}

    def _with(self, candidate: Candidate, changes: Values) -> Settings:
        settings = self._settings
        replying = [name for name in candidate.defences if _is_reply_defence(name, settings)]
        values = flatten(settings.model_dump()) | {
            "seed": settings.seed if candidate.seed is None else candidate.seed,
            "model.cut": candidate.cut,
            "defence.reply": replying[0] if replying else "none",
            "defence.client": [name for name in candidate.defences if name not in replying] or "none",
            "attack.name": "none",
            "attack.use_replies": True,
            "attack.control": False,
            "attack.floor_samples": self.samples,
            "inversion.attack": "none",
            "transfer.images": 0,
            # Encryption is exact, so it changes no score, but noise on the rest does.
            "encryption.fraction": settings.encryption.fraction if settings.encryption.noise else 0,
        }
        values |= changes
        everyone = settings.clients.count + (values["attack.name"] != "none")
        values["clients.per_round"] = min(self._written.clients.per_round or everyone, everyone)
        return validate(values)[0]  # which drops the options of plug-ins that are now switched off


def _is_reply_defence(name: str, settings: Settings) -> bool:
    return name not in (*CLIENT_DEFENCES, *settings.defence.client)


def run_name(cut: int | str, parts: Sequence[str]) -> str:
    words = (re.sub(r"[^\w.-]+", "-", str(part).rpartition(":")[2], flags=re.ASCII) for part in (cut, *parts))
    return "cut-" + "_".join(words)
