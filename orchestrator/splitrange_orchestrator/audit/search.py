"""The audit's runs, the most telling first, since the time may not reach to all."""

import asyncio
import time

from splitrange.errors import RunError
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.judging import NOT_SEEN_TO_WORK, judge_cuts, judge_one_seed, simplicity
from splitrange_orchestrator.audit.readings import note_theft, reconstruction_of
from splitrange_orchestrator.audit.records import Audit, Candidate, CutFinding, Theft
from splitrange_orchestrator.audit.runner import OUT_OF_TIME, Runner, UnfinishedError
from splitrange_orchestrator.audit.trials import Trials, run_name
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.results.records import Result
from splitrange_orchestrator.verdicts.theft_outcome import TRAIN_ME, halfway

_PROMISING = 2
# Of the time that is left after training, the share within which a cut's decoder may start.
_DECODING_SHARE = 0.45


class Search:
    """Fills in `audit` as results arrive, so that it is worth reading whenever it is stopped."""

    def __init__(self, audit: Audit, trials: Trials, runner: Runner) -> None:
        self._audit = audit
        self._trials = trials
        self._runner = runner
        self._latest_start = runner.deadline
        self._runs: dict[str, asyncio.Task[Result]] = {}

    async def run(self) -> None:
        try:
            await self._search()
        finally:
            for task in self._runs.values():
                task.cancel()
            await asyncio.gather(*self._runs.values(), return_exceptions=True)

    async def _search(self) -> None:
        audit, own_cut = self._audit, self._trials.own_cut
        audit.cuts = self._trials.cuts
        own = self._candidate(own_cut, [])
        if (weights := await self._train_baseline(own)) is None:
            return
        # The first cut is the control, and the deep ones are those that may pass.
        latest_start = time.monotonic() + _DECODING_SHARE * (self._runner.deadline - time.monotonic())
        order = [audit.cuts[0], *sorted(audit.cuts[:0:-1], key=lambda cut: cut is not own_cut)]
        await all_of(self._decode(cut, weights, latest_start) for cut in order)
        own.reconstruction, own.why_not = own_cut.reconstruction, own_cut.why_not
        promising = self._promising()
        candidates = [self._candidate(cut, defences) for cut in promising for defences in self._trials.defences]
        if own_cut not in promising:  # what the user has now, for comparison
            candidates += [self._candidate(own_cut, defences) for defences in ([], self._trials.own_defences)]
        await all_of(self._try(candidate) for candidate in {id(it): it for it in candidates}.values())
        for candidate in sorted(audit.candidates, key=simplicity):
            judge_one_seed(audit, candidate)
            if candidate.outcome == "meets" and await self._confirm(candidate):
                return

    def _candidate(self, cut: CutFinding, defences: list[str]) -> Candidate:
        for candidate in self._audit.candidates:
            if (candidate.cut, candidate.defences) == (cut.cut, defences):
                return candidate
        self._audit.candidates.append(candidate := self._new_candidate(cut, defences, self._trials.seeds[0]))
        candidate.baseline = self._audit.target
        return candidate

    def _new_candidate(self, cut: CutFinding, defences: list[str], seed: int) -> Candidate:
        candidate = Candidate(cut=cut.cut, layers=cut.layers, defences=defences, seed=seed, why_not=OUT_OF_TIME)
        samples = self._trials.samples
        for attack, its_samples in self._trials.attacks_on(candidate) + [(TRAIN_ME, samples)] * bool(samples):
            self._add_theft(candidate, attack, its_samples)
        return candidate

    def _add_theft(self, candidate: Candidate, attack: str, samples: int) -> Theft:
        run = self._name(candidate, attack, *[f"{samples}-images"] * bool(samples))
        candidate.thefts.append(theft := Theft(attack=attack, samples=samples, run=run, why_not=OUT_OF_TIME))
        return theft

    def _name(self, candidate: Candidate, *parts: str) -> str:
        seed = [f"seed-{candidate.seed}"] * (candidate.seed != self._trials.seeds[0])
        return run_name(candidate.cut, [*candidate.defences, *parts, *seed])

    def _start(self, name: str, settings: Settings, latest_start: float | None = None) -> asyncio.Task[Result]:
        """A run that several candidates need is played once."""
        if name not in self._runs:
            self._runs[name] = asyncio.create_task(self._runner.run(name, settings, latest_start or self._latest_start))
        return self._runs[name]

    async def _train_baseline(self, own: Candidate) -> str | None:
        """The file of the model as it is trained with no defence and no attacker."""
        audit, began, name, first = self._audit, time.monotonic(), "training", own.thefts[0]
        training = self._start(name, self._trials.training(own, with_decoder=False))
        self._start(first.run, self._trials.attacking(own, first))  # beside the training, which comes first
        try:
            result = await training
        except UnfinishedError as error:
            if str(error) != OUT_OF_TIME:
                raise RunError(f"the model could not be trained, as {error}") from error
            return None
        # Few other runs are shorter, so one that starts later than this is time lost.
        self._latest_start -= time.monotonic() - began
        audit.data, audit.start, audit.target = result.data, result.start, result.target
        audit.versions, audit.hardware, own.baseline = result.versions, result.hardware, result.target
        self._note_training(own, name, result)
        if audit.limits.is_halfway and result.target and result.data:
            alone = (result.theft and result.theft.alone) or 1 / result.data.test_classes
            audit.limits.stolen = halfway(alone, result.target.balanced_accuracy)
        return str((self._runner.folder / name / "target.safetensors").absolute())

    async def _decode(self, cut: CutFinding, weights: str, latest_start: float) -> None:
        name, limits = run_name(cut.cut, ["decoder"]), self._audit.limits.of_leaks
        try:
            result = await self._start(name, self._trials.decoding(cut, weights), latest_start)
        except UnfinishedError as error:
            cut.why_not = str(error)
            return
        cut.reconstruction, cut.floor = (final := reconstruction_of(name, result, limits)), result.floor
        if final.breach(limits) or (settings := self._trials.decoding_early(cut)) is None:
            return
        name, doubt = run_name(cut.cut, ["decoder", "round-1"]), final.doubt
        final.doubt = f"round 1 was not attacked, as {OUT_OF_TIME}"
        try:
            early = reconstruction_of(name, await self._start(name, settings), limits)
        except UnfinishedError as error:
            final.doubt = f"round 1 was not attacked, as {error}"
            return
        early.is_early = True
        cut.reconstruction = max(final, early, key=lambda it: (bool(it.breach(limits)), it.psnr_gain))
        cut.reconstruction.doubt = doubt or early.doubt

    def _promising(self) -> list[CutFinding]:
        """The shallowest cut that leaks little enough, as a deeper one hands thieves more; then the nearest to it."""
        judge_cuts(self._audit)
        measured = [cut for cut in self._audit.cuts if cut.reconstruction]
        passed = [cut for cut in measured if cut.leak.outcome == "meets"]
        doubtful = [cut for cut in measured if cut.leak.outcome == "inconclusive"]
        failed = [cut for cut in measured if cut.leak.outcome == "fails"]
        failed.sort(key=lambda cut: cut.reconstruction.psnr_gain if cut.reconstruction else 0)
        # Clients that train other weights, as under a defence, may bring a cut within the limit that was not.
        return [*passed[:1], *doubtful, *passed[1:], *failed][:_PROMISING]

    async def _try(self, candidate: Candidate) -> None:
        """The first attack is always played. The others, and the control, only if they could change the answer."""
        first, *others = (it for it in candidate.thefts if it.sends_queries)
        await all_of([self._attack(candidate, first), self._train(candidate)])
        judge_one_seed(self._audit, candidate)
        if candidate.theft.outcome != "inconclusive":
            candidate.thefts = [it for it in candidate.thefts if not any(it is other for other in others)]
            return
        await all_of(self._attack(candidate, theft) for theft in others)
        judge_one_seed(self._audit, candidate)
        control, theft = self._audit.control_of(candidate), candidate.decisive_theft
        if candidate.theft.reason == NOT_SEEN_TO_WORK and control and theft:
            same = next((it for it in control.thefts if it.name == theft.name), None)
            await self._attack(control, same or self._add_theft(control, theft.attack, theft.samples))

    async def _confirm(self, candidate: Candidate) -> bool:
        """Everything again on fresh seeds, but the control. Gives whether it met the limits on all."""
        cut = self._audit.cut_of(candidate)
        for seed in self._trials.seeds[1:]:
            candidate.confirmations.append(again := self._new_candidate(cut, candidate.defences, seed))
            plain = self._new_candidate(self._trials.own_cut, [], seed)
            is_plain = (again.cut, again.defences) == (plain.cut, plain.defences)
            await all_of([self._try(again), *([] if is_plain else [self._train(plain, with_decoder=False)])])
            again.baseline = (again if is_plain else plain).target
            judge_one_seed(self._audit, again)
            if again.outcome != "meets":
                return False
        return True

    async def _train(self, candidate: Candidate, *, with_decoder: bool = True) -> None:
        if candidate.target:
            return
        name = self._name(candidate, "training" if with_decoder else "baseline")
        try:
            result = await self._start(name, self._trials.training(candidate, with_decoder=with_decoder))
        except UnfinishedError as error:
            candidate.why_not = str(error)
            for theft in candidate.thefts:
                theft.why_not = theft.why_not if theft.sends_queries else str(error)
        else:
            self._note_training(candidate, name, result)

    def _note_training(self, candidate: Candidate, run: str, result: Result) -> None:
        candidate.target, candidate.floor, candidate.why_not = result.target, result.floor, ""
        if result.inversion:
            candidate.reconstruction = reconstruction_of(run, result, self._audit.limits.of_leaks)
        for theft in candidate.thefts:
            if result.theft and not theft.sends_queries:
                theft.run, theft.attack = run, result.theft.by
                note_theft(theft, result)

    async def _attack(self, candidate: Candidate, theft: Theft) -> None:
        try:
            result = await self._start(theft.run, self._trials.attacking(candidate, theft))
        except UnfinishedError as error:
            theft.why_not = str(error)
        else:
            note_theft(theft, result)
