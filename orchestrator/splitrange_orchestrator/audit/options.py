"""What an audit can choose from: the cuts, the defences and the attacks, and what a choice costs a client."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from splitrange.catalogue import (
    AGAINST_DEFENCES,
    AGAINST_INFERENCE,
    AGAINST_LINEAR_HALF,
    CLIENT_DEFENCE,
    STRONGEST,
    WITH_OTHER_IMAGES,
)
from splitrange.compute import Compute
from splitrange.defences.activation import add_defences, layers_of, with_wire_format
from splitrange.defences.client import client_defences
from splitrange.errors import InputError
from splitrange.models.cuts import Cut, list_cuts
from splitrange.models.halves import build_halves, build_model, wire_format
from splitrange.models.spec import ModelSpec
from splitrange.settings.audit_settings import DATA, MODEL
from splitrange.settings.plugins import needs_of
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.audit.records import NOT_TRIED, Candidate, CutFinding, Theft
from splitrange_orchestrator.audit.trials import Trials
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.verdicts.theft_outcome import TRAIN_ME

_MOST_CUTS = 10


class Options:
    def __init__(self, experiment: Experiment, trials: Trials) -> None:
        self._experiment, self._trials = experiment, trials
        self._settings = settings = experiment.settings
        self._spec = experiment.spec.undefended()
        self._places: dict[int | str, int | str] = {}
        self.own_cut, self.cuts = self._cuts()
        self.own_defences = [*settings.defence.client, *({settings.defence.reply} - {"none"})]
        self.seeds = [settings.seed + it for it in range(settings.audit.seeds)]
        self.defences: dict[str, list[str]] = {DATA: [], MODEL: []}
        for name in settings.audit.defences:
            # Those that act only in training can do nothing for a model that is not trained.
            if trials.trains or self._layers(Candidate(cut=self.own_cut.cut, layers=0, defences=[name])):
                self.defences[DATA if needs_of(CLIENT_DEFENCE, name).activations else MODEL].append(name)

    def candidate(
        self, cut: CutFinding, defences: Sequence[str], changes: Mapping[str, int | str], seed: int
    ) -> Candidate:
        """With every theft that it must withstand, none of them tried yet."""
        it = Candidate(
            cut=cut.cut, layers=cut.layers, defences=[*defences], changes={**changes}, seed=seed, why_not=NOT_TRIED
        )
        spec, half = self._defended(it)
        train, samples = self._settings.train, self._trials.samples
        it.sample_bytes = wire_format(spec).sample_bytes(Compute.choose(train.device, train.precision).value_bytes)
        it.work = cut.work * (
            _operations(half, spec) / _operations(build_halves(spec).client, spec) if layers_of(half) else 1
        )
        it.added_weights = sum(weight.numel() for weight in layers_of(half).parameters())
        attacks = [(TRAIN_ME, samples)] * bool(samples) + self._attacks_on(it, spec)
        it.thefts = [Theft(attack=name, samples=count, run="", why_not=NOT_TRIED) for name, count in attacks]
        return it

    def defences_to_train(self, candidate: Candidate) -> list[str]:
        """The others are layers with no weights, which can be put into any trained model."""
        layers = {it: self._layers(candidate.model_copy(update={"defences": [it]})) for it in candidate.defences}
        return [name for name, own in layers.items() if not own or own.state_dict()]

    def control_attack(self) -> Theft:
        """What must work with no defence, if a defence against theft is to pass."""
        name = AGAINST_INFERENCE if self._settings.is_inference else AGAINST_DEFENCES
        return Theft(attack=name, samples=self._trials.samples, run="", why_not=NOT_TRIED)

    def _attacks_on(self, candidate: Candidate, spec: ModelSpec) -> list[tuple[str, int]]:
        """Each with its count of real images: the strongest that we have, and the settings' own plug-in."""
        settings, samples, own = self._trials.plain(candidate), self._trials.samples, self._settings.attack
        first = AGAINST_INFERENCE if settings.is_inference else AGAINST_DEFENCES if candidate.defences else STRONGEST
        attacks = [(first, 0), *[(first, samples)] * bool(samples)]
        if settings.sends_replies and not settings.is_inference:
            is_last = candidate.layers == self._experiment.model_info.linear_server_cut and not spec.expanded_shape
            is_linear = is_last and any(it.cut == candidate.cut and it.is_counted for it in self.cuts)
            # Where it applies it is the strongest, unless a defence of the replies stands in its way.
            place = 0 if is_linear and not candidate.defences else len(attacks)
            attacks.insert(place, (AGAINST_LINEAR_HALF if is_linear else WITH_OTHER_IMAGES, 0))
        return attacks + [(own.name, own.samples)] * is_plugin(own.name)

    def _layers(self, candidate: Candidate) -> nn.ModuleList:
        return layers_of(self._defended(candidate)[1])

    def _defended(self, candidate: Candidate) -> tuple[ModelSpec, nn.Module]:
        defence = self._trials.plain(candidate).defence.for_clients()
        spec = with_wire_format(self._spec.model_copy(update={"cut": self._places[candidate.cut]}), defence)
        return spec, add_defences(build_halves(spec).client, client_defences(defence, spec), spec)

    def _cuts(self) -> tuple[CutFinding, list[CutFinding]]:
        """Always with the settings' own, and the first, which is the decoder's control."""
        every, by_name = list_cuts(build_model(self._spec), self._spec)
        counted, wishes = [cut for cut in every if cut.is_counted], self._settings.audit.cuts
        known = by_name | {cut.written: cut for cut in every} | {str(cut.layers): cut for cut in counted}
        if unknown := [wish for wish in wishes if wish not in known]:
            raise InputError(f"audit.cuts has {unknown[0]}, which is no cut; `splitrange run --dry-run` lists them")
        spread = [counted[place] for place in np.linspace(0, len(counted) - 1, _MOST_CUTS).round().astype(int)]
        own = known[str(self._experiment.model_info.cut)]
        allowed = {own, *([known[wish] for wish in wishes] or spread)}
        findings = {cut: self._finding(cut) for cut in every if cut in allowed or cut is counted[0]}
        self.allowed_cuts = [it for cut, it in findings.items() if cut in allowed]
        return findings[own], list(findings.values())

    def _finding(self, cut: Cut) -> CutFinding:
        written, place = (cut.layers, cut.layers) if self._spec.is_built_in else (cut.written, cut.name)
        self._places[written] = place
        return CutFinding(cut=written, layers=cut.layers, is_counted=cut.is_counted, shape=cut.shape, work=cut.work)


def _operations(half: nn.Module, spec: ModelSpec) -> int:
    with FlopCounterMode(display=False) as counter:
        half.eval()(torch.zeros(2, spec.channels, spec.size, spec.size, requires_grad=True))
    return int(counter.get_total_flops())
