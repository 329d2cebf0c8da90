"""Filling in one candidate's figures, on one seed, with no more runs than its outcome needs."""

from contextlib import suppress
from pathlib import Path

from splitrange.errors import RunError
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.judging import judge_one_seed, limit_of
from splitrange_orchestrator.audit.options import Options
from splitrange_orchestrator.audit.readings import note_silent_thieves, note_theft, reconstruction_of
from splitrange_orchestrator.audit.records import OUT_OF_TIME, Audit, Candidate, Theft
from splitrange_orchestrator.audit.runner import Runner, UnfinishedError
from splitrange_orchestrator.audit.trials import Trials, run_name
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.results.records import Result

# An attack is stopped this far past its limit, since each run measures anew what the thief gets alone.
_STOP_MARGIN = 0.015


class Measurer:
    """A run that fails or has no time leaves its reason in `why_not`, and the candidate inconclusive."""

    def __init__(self, audit: Audit, options: Options, trials: Trials, runner: Runner, settings: Settings) -> None:
        self._audit, self._options, self._trials, self._runner = audit, options, trials, runner
        self._settings = settings
        self._baseline_weights = ""

    async def train_baseline(self, baseline: Candidate, *, with_decoder: bool) -> None:
        """The model at the user's cut with no defence, which every cost is measured from."""
        audit = self._audit
        try:
            result = await self._train(baseline, with_decoder=with_decoder and not self._settings.is_inference)
        except UnfinishedError as error:
            baseline.why_not = str(error)
            if str(error) != OUT_OF_TIME:
                raise RunError(f"the model could not be trained, as {error}") from error
            return
        assert baseline.run is not None
        assert result is not None
        self._baseline_weights = self._runner.weights_of(baseline.run)
        audit.data, audit.start, audit.target = result.data, result.start, result.target
        audit.versions, audit.hardware = result.versions, result.hardware

    async def leak(self, candidate: Candidate) -> None:
        try:
            await self._leak(candidate)
        except UnfinishedError as error:
            candidate.why_not = str(error)
        judge_one_seed(self._audit, candidate)

    async def theft(self, candidate: Candidate) -> None:
        """The cheapest thief goes first, and one that breaks its limit spares the others."""
        judge_one_seed(self._audit, candidate)
        if candidate.theft.outcome == "fails":
            return
        try:
            await self._train(candidate)
            if self._is_open(candidate) and self._is_first(candidate):  # an attack with images also gives these figures
                await self.silent_thief(candidate)
        except UnfinishedError as error:
            candidate.why_not = str(error)
            for theft in candidate.thefts:
                theft.why_not = theft.why_not and str(error)
        attacks = [it for it in candidate.thefts if it.sends_queries and it.stolen is None]
        # Where there are no replies, the first attack is unlikely to spare the others.
        may_well_steal = self._is_first(candidate) and self._trials.plain(candidate).sends_replies
        for group in (attacks[:1], attacks[1:]) if may_well_steal else [attacks]:
            if candidate.target and self._is_open(candidate):
                await all_of(self.attack(candidate, it) for it in group)
        judge_one_seed(self._audit, candidate)

    async def accuracy(self, candidate: Candidate) -> None:
        with suppress(UnfinishedError):
            await self._train(candidate)

    async def silent_thief(self, candidate: Candidate) -> None:
        """Raises `UnfinishedError` if it has no result."""
        if self._trials.samples:
            weights = await self._weights(candidate)
            name = f"{Path(weights).parent.name}_silent-thief-at-{run_name(candidate.cut, [])}"
            result = await self._runner.result_of(name, self._trials.silent_thief(candidate, weights))
            candidate.floor = result.floor
            note_silent_thieves(candidate, name, result)
        judge_one_seed(self._audit, candidate)

    async def attack(self, candidate: Candidate, theft: Theft) -> None:
        theft.run = self._name(candidate, theft.attack, *[f"{theft.samples}-images"] * bool(theft.samples))
        try:
            weights = await self._weights(candidate) if self._trials.leaves_target_alone(candidate, theft) else None
            settings = self._trials.attacking(candidate, theft, weights, self._enough(candidate, theft))
            result = await self._runner.result_of(theft.run, settings)
        except UnfinishedError as error:
            theft.why_not = str(error)
            return
        note_theft(theft, result)
        enough, stolen = settings.attack.stop_at, result.extraction
        theft.was_cut_short = bool(
            enough and stolen and stolen.balanced_accuracy >= enough and result.rounds < settings.rounds
        )
        if theft.was_cut_short and candidate.baseline:  # its own target may be half trained
            theft.target = candidate.baseline.balanced_accuracy
        else:
            note_silent_thieves(candidate, theft.run, result)
        judge_one_seed(self._audit, candidate)

    async def _leak(self, candidate: Candidate) -> None:
        if candidate.reconstruction:
            return
        is_inference = self._settings.is_inference
        if weights := self._weights_to_screen(candidate):
            name, result = await self._decode(candidate, weights, "screening", stops_early=True)
            judge_one_seed(self._audit, candidate)
            if candidate.leak.outcome == "fails":
                if not candidate.target:
                    self._note_accuracy(candidate, name, result)
                    candidate.is_screened = True
                return
            candidate.reconstruction = None
        # In training the decoder must be there from the start, to see round 1.
        await self._train(candidate, with_decoder=not is_inference)
        judge_one_seed(self._audit, candidate)
        if is_inference and (candidate.accuracy.outcome != "fails" or self._is_own(candidate)):
            weights = await self._weights(candidate)
            await self._decode(candidate, weights, "decoder", stops_early=self._may_well_leak(candidate))

    async def _decode(self, candidate: Candidate, weights: str, kind: str, *, stops_early: bool) -> tuple[str, Result]:
        settings = self._trials.decoding(candidate, weights, stops_early=stops_early)
        result = await self._runner.result_of(name := self._name(candidate, kind), settings)
        self._note_leak(candidate, name, result)
        return name, result

    async def _train(self, candidate: Candidate, *, with_decoder: bool = False) -> Result | None:
        """`None` if the candidate has been trained before."""
        if candidate.target and not (candidate.is_screened or with_decoder):
            return None
        # A rate limit or the form of the answers changes nothing that a model learns.
        name = self._name(candidate.model_copy(update={"changes": {}}), "training", *["decoder"] * with_decoder)
        settings = self._trials.training(
            candidate, with_decoder=with_decoder, stops_early=self._may_well_leak(candidate)
        )
        result = await self._runner.result_of(name, settings)
        candidate.is_screened = False
        self._note_accuracy(candidate, name, result)
        if with_decoder:
            self._note_leak(candidate, name, result)
        return result

    async def _weights(self, candidate: Candidate) -> str:
        """With no defence, the model is much the same wherever it was cut in training."""
        if not candidate.defences and (candidate.is_screened or not candidate.run) and self._is_first(candidate):
            return self._baseline_weights
        await self._train(candidate)
        assert candidate.run is not None
        return self._runner.weights_of(candidate.run)

    def _note_accuracy(self, candidate: Candidate, run: str, result: Result) -> None:
        candidate.run, candidate.target, candidate.why_not = run, result.target, ""
        note_silent_thieves(candidate, run, result)

    def _note_leak(self, candidate: Candidate, run: str, result: Result) -> None:
        candidate.reconstruction = reconstruction_of(run, result, self._audit.limits.of_leaks)
        if not candidate.defences and self._is_first(candidate):
            self._audit.cut_of(candidate).reconstruction = candidate.reconstruction

    def _enough(self, candidate: Candidate, theft: Theft) -> float | None:
        """The score at which an attack has surely broken its limit."""
        assert self._audit.data is not None
        known = (it.alone for it in candidate.thefts if it.samples == theft.samples and not it.sends_queries)
        alone = next(known, None) if theft.samples else 1 / self._audit.data.test_classes
        target = candidate.baseline and candidate.baseline.balanced_accuracy
        limit = limit_of(self._audit, candidate, theft.model_copy(update={"alone": alone, "target": target}))
        return None if limit is None else min(1, limit + _STOP_MARGIN)

    def _weights_to_screen(self, candidate: Candidate) -> str | None:
        """Of a model that is trained already, and lacks only layers with no weights. A leak there spares a training."""
        if not (self._trials.trains and self._is_first(candidate)) or self._is_own(candidate):
            return None
        if self._settings.is_inference and candidate.target:  # its own decoder needs no more training
            return None
        if not (trained := self._options.defences_to_train(candidate)) and not candidate.target:
            return self._baseline_weights
        alike = (it for it in self._audit.candidates if (it.cut, it.defences) == (candidate.cut, trained))
        runs = (it.run for it in (candidate, *alike) if it.run and not it.is_screened)
        return next(map(self._runner.weights_of, runs), None)

    def _is_open(self, candidate: Candidate) -> bool:
        judge_one_seed(self._audit, candidate)
        is_too_costly = candidate.accuracy.outcome == "fails" and not self._is_own(candidate)
        return candidate.theft.outcome == "inconclusive" and not is_too_costly

    def _may_well_leak(self, candidate: Candidate) -> bool:
        """Then a short decoder is tried first. Otherwise it would be time lost."""
        return self._is_first(candidate) and (self._is_own(candidate) or not self._options.defences_to_train(candidate))

    def _is_first(self, candidate: Candidate) -> bool:
        return candidate.seed == self._options.seeds[0]

    def _is_own(self, candidate: Candidate) -> bool:
        own = self._audit.candidates[0]
        return (candidate.cut, candidate.defences, candidate.changes) == (own.cut, own.defences, own.changes)

    def _name(self, candidate: Candidate, *parts: str) -> str:
        seed = [f"seed-{candidate.seed}"] * (not self._is_first(candidate))
        return run_name(candidate.cut, [*candidate.defences, *candidate.changes.values(), *parts, *seed])
