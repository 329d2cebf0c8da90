"""Which candidates an audit tries: the user's own settings, and then for each threat the cheapest first."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile

from splitrange.scoring.scores import beats_guessing
from splitrange.settings.audit_settings import DATA, MODEL
from splitrange.settings.loading import flatten
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.judging import (
    NOT_SEEN_TO_WORK,
    has_working_decoder,
    judge_all_seeds,
    judge_one_seed,
    works_undefended,
)
from splitrange_orchestrator.audit.measuring import Measurer
from splitrange_orchestrator.audit.options import Options
from splitrange_orchestrator.audit.records import Audit, Candidate, CutFinding, Judgement, Theft
from splitrange_orchestrator.audit.runner import Runner, UnfinishedError
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.verdicts.theft_outcome import CLIENT_HALF, is_clearly_under

_LABELS_ONLY = {"server.answer": "label"}
_CONTROL_QUERIES = 16_384

# Hears of a candidate whose figures against that threat are in.
OnFinding = Callable[[Candidate, str], None]


class Search:
    """Fills in `audit` as results arrive, so that it is worth reading whenever it is stopped."""

    def __init__(
        self,
        audit: Audit,
        options: Options,
        measure: Measurer,
        runner: Runner,
        settings: Settings,
        on_finding: OnFinding,
    ) -> None:
        self._audit, self._options, self._measure, self._runner = audit, options, measure, runner
        self._settings, self._on_finding = settings, on_finding

    async def run(self) -> None:
        audit, options = self._audit, self._options
        self._own, baseline = (self._candidate(options.own_cut, it) for it in (options.own_defences, []))
        # Any cure is measured against the other seeds' baselines too, and until this one is trained, cores are idle.
        others = (options.candidate(options.own_cut, [], {}, it) for it in options.seeds[1 : self._runner.jobs])
        first = self._measure.train_baseline(baseline, with_decoder=DATA in audit.threats)
        await all_of([first, *map(self._measure.accuracy, others)])
        if audit.target is None:
            return
        self._own.baseline = baseline.baseline = audit.target
        assert audit.data is not None
        if not beats_guessing(audit.target.balanced_accuracy, audit.data.test_counts):  # then no setting can pass
            await all_of(self._try(self._own, threat) for threat in audit.threats)
            return
        searches = {DATA: self._cure_leak, MODEL: self._cure_theft}
        cures = await all_of(searches[threat]() for threat in audit.threats)
        if len(cures) > 1:
            await self._cure_both(*cures)

    async def _cure_leak(self) -> Candidate | None:
        """Each defence at the user's cut. Then deeper cuts, first with any defence that only cost too much."""
        own, options = self._own, self._options
        kept = [name for name in own.defences if name not in options.defences[DATA]]
        choices = [[*kept, name] for name in options.defences[DATA]]
        here = [self._candidate(options.own_cut, it) for it in choices]
        # For a frozen model that is quick, and fills the cores that the first attack leaves idle.
        scored = [] if self._settings.training_rounds else reversed(here)
        if (await all_of([self._passes(own, [DATA]), *map(self._measure.accuracy, scored)]))[0]:
            return own
        if cure := await self._first_to_pass([it for it in here if it is not own], [DATA]):
            return cure
        too_costly = [it.defences for it in here if it.leak.outcome != "fails" and it.accuracy.outcome == "fails"]
        deeper = [cut for cut in options.allowed_cuts if cut.layers > options.own_cut.layers]
        for group in (too_costly, [it for it in (kept, *choices) if it not in too_costly]):
            for cut in deeper:
                if not self._runner.has_run_out and (
                    cure := await self._first_to_pass([self._candidate(cut, it) for it in group], [DATA])
                ):
                    return cure
        return None

    async def _cure_theft(self) -> Candidate | None:
        """From the shallowest cut, which is the least work for a client and gives it the least of the model."""
        options = self._options
        if await self._passes(self._own, [MODEL]):
            return self._own
        for cut in (it for it in options.allowed_cuts if it.layers <= options.own_cut.layers):
            if self._runner.has_run_out:
                break
            plain = self._candidate(cut, [])
            with suppress(UnfinishedError):
                await self._measure.silent_thief(plain)
            if any(it.limit and (it.stolen or 0) >= it.limit and not it.sends_queries for it in plain.thefts):
                self._on_finding(plain, MODEL)
                break  # the client half is enough by itself, here and at every deeper cut
            if cure := await (self._limit_answers(cut) if self._settings.is_inference else self._defend_replies(plain)):
                return cure
        return None

    async def _defend_replies(self, plain: Candidate) -> Candidate | None:
        """The control goes first, since no defence can pass at a cut where it fails."""
        cut, defences = self._audit.cut_of(plain), self._options.defences[MODEL]
        has_control = bool(defences) and await self._has_control(plain, self._options.control_attack())
        if defences and not has_control:
            plain.theft = Judgement(reason=f"no defence can be shown to hold there: {NOT_SEEN_TO_WORK}")
        self._on_finding(plain, MODEL)
        # With no defence an attack is its own control, and none can both work and stay under halfway.
        if not self._audit.limits.is_halfway and await self._passes(plain, [MODEL]):
            return plain
        for name in defences if has_control else ():
            if await self._passes(candidate := self._candidate(cut, [name]), [MODEL]):
                return candidate
        return None

    async def _limit_answers(self, cut: CutFinding) -> Candidate | None:
        """Answers that are only labels, and then the most of them that left every thief clearly under its limit."""
        assert self._audit.data is not None
        labels_only, counts = self._candidate(cut, [], _LABELS_ONLY), self._audit.data.test_counts
        if await self._passes(labels_only, [MODEL]):
            return labels_only
        attacks = [it for it in labels_only.thefts if it.sends_queries]
        await all_of(self._measure.attack(labels_only, it) for it in attacks if it.stolen is None)
        for queries in sorted(set.intersection(*(harmless_budgets(it, counts) for it in attacks)), reverse=True):
            if await self._passes(
                limited := self._candidate(cut, [], _LABELS_ONLY | {"attack.queries": queries}), [MODEL]
            ):
                return limited
        return None

    async def _cure_both(self, of_leak: Candidate | None, of_theft: Candidate | None) -> None:
        """Each cure against the other threat, and then the cure of theft with each defence of the activation."""
        threats = [DATA, MODEL]
        if (of_leak and await self._passes(of_leak, threats)) or not of_theft or await self._passes(of_theft, threats):
            return
        # Such a defence hands every client the classifier, at whatever cut.
        telling = of_leak and of_leak.worst_theft and of_leak.worst_theft.attack == CLIENT_HALF and of_leak.defences
        names = [name for name in self._options.defences[DATA] if name not in (*of_theft.defences, *(telling or ()))]
        cut = self._audit.cut_of(of_theft)
        await self._first_to_pass(
            [self._candidate(cut, [*of_theft.defences, it], of_theft.changes) for it in names], threats
        )

    async def _first_to_pass(self, candidates: Sequence[Candidate], threats: Sequence[str]) -> Candidate | None:
        """Those that need no training are quick to turn down, so they are all looked at together."""
        await all_of(self._try(it, threats[0]) for it in candidates if not self._options.defences_to_train(it))
        for candidate in sorted(candidates, key=lambda it: it.work or 0):
            if await self._passes(candidate, threats):
                return candidate
        return None

    async def _passes(self, candidate: Candidate, threats: Sequence[str]) -> bool:
        """On its first seed, and only then on the others."""
        for threat in threats:
            await self._try(candidate, threat)
            is_affordable = candidate.accuracy.outcome == "meets" or candidate is self._own
            if candidate.against(threat).outcome != "meets" or not is_affordable:
                return False
        cut, seeds = self._audit.cut_of(candidate), self._options.seeds[1:]
        candidate.confirmations = candidate.confirmations or [
            self._options.candidate(cut, candidate.defences, candidate.changes, it) for it in seeds
        ]
        await all_of(self._confirm(it, threats) for it in candidate.confirmations)
        judge_all_seeds(self._audit, candidate)
        return candidate.outcome_against(threats) == "meets"

    async def _confirm(self, again: Candidate, threats: Sequence[str]) -> None:
        """Everything again, but the controls."""
        assert again.seed is not None
        baseline = self._options.candidate(self._options.own_cut, [], {}, again.seed)
        measures = {DATA: self._measure.leak, MODEL: self._measure.theft}
        is_baseline = (again.cut, again.defences) == (baseline.cut, baseline.defences)
        for threat in threats:
            await all_of([measures[threat](again), *([] if is_baseline else [self._measure.accuracy(baseline)])])
            await self._measure.accuracy(again)
            again.baseline = (again if is_baseline else baseline).target
            judge_one_seed(self._audit, again)
            self._on_finding(again, threat)

    async def _try(self, candidate: Candidate, threat: str) -> None:
        """On the first seed. A control is played only where it could change the outcome."""
        audit, options = self._audit, self._options
        if threat == DATA:
            await self._measure.leak(candidate)
            for cut in (options.own_cut, options.cuts[0]):
                if candidate.reconstruction and candidate.leak.outcome != "fails" and not has_working_decoder(audit):
                    await self._measure.leak(self._candidate(cut, []))
        else:
            await self._measure.theft(candidate)
            if candidate.theft.reason == NOT_SEEN_TO_WORK and candidate.decisive_theft:
                await self._has_control(self._control(audit.cut_of(candidate)), candidate.decisive_theft)
        judge_one_seed(audit, candidate)
        self._on_finding(candidate, threat)

    def _control(self, cut: CutFinding) -> Candidate:
        """In inference, a small budget and answers that are only labels are defences too."""
        queries = max(self._settings.attack.queries or 0, _CONTROL_QUERIES)
        unlimited: dict[str, int | str] = {"server.answer": "probabilities", "attack.queries": queries}
        return self._candidate(cut, [], unlimited if self._settings.is_inference else {})

    async def _has_control(self, plain: Candidate, theft: Theft) -> bool:
        if (same := next((it for it in plain.thefts if it.name == theft.name), None)) is None:
            plain.thefts.append(same := Theft(attack=theft.attack, samples=theft.samples, run=""))
        if same.stolen is None:
            await self._measure.attack(plain, same)
        return works_undefended(self._audit, plain, theft)

    def _candidate(self, cut: CutFinding, defences: Sequence[str], changes: Mapping[str, int | str] = {}) -> Candidate:
        own_values = flatten(self._settings.model_dump())
        changes = {key: value for key, value in changes.items() if value != own_values[key]}
        for it in self._audit.candidates:
            if (it.cut, sorted(it.defences), it.changes) == (cut.cut, sorted(defences), changes):
                return it
        self._audit.candidates.append(new := self._options.candidate(cut, defences, changes, self._options.seeds[0]))
        new.baseline = self._audit.target
        return new


def harmless_budgets(theft: Theft, test_counts: Sequence[int]) -> set[int]:
    """The thief's whole budget would be no limit."""
    smaller = theft.by_queries[:-1]
    under = takewhile(lambda it: is_clearly_under(it.balanced_accuracy, theft.limit or 0, test_counts), smaller)
    return {it.queries for it in under}
