"""The audit's runs, the most telling first, since the time may not reach to all."""

import asyncio
import time

from splitrange.errors import RunError
from splitrange_orchestrator.audit.findings import Audit, Candidate, CutFinding, Reconstruction, Theft
from splitrange_orchestrator.audit.judging import judge_cuts, set_stolen_limit
from splitrange_orchestrator.audit.runner import OUT_OF_TIME, Runner, UnfinishedError
from splitrange_orchestrator.audit.trials import Trials, run_name
from splitrange_orchestrator.concurrency import all_of
from splitrange_orchestrator.records import FloorResult, Result

_PROMISING = 2
# Of the time that is left after training, the share within which a cut's decoder may start.
_DECODING_SHARE = 0.45


class Search:
    """Fills in `audit` as results arrive, so that it is worth reading whenever it is stopped."""

    def __init__(self, audit: Audit, trials: Trials, runner: Runner, *, counts_floor: bool) -> None:
        self._audit = audit
        self._trials = trials
        self._runner = runner
        self._counts_floor = counts_floor
        self._latest_start = runner.deadline
        self._attacks: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        try:
            await self._search()
        finally:
            for task in self._attacks.values():
                task.cancel()
            await asyncio.gather(*self._attacks.values(), return_exceptions=True)

    async def _search(self) -> None:
        audit, own_cut = self._audit, self._trials.own_cut
        audit.cuts = self._trials.cuts
        own = self._candidate(own_cut, [])
        self._start_attack(own, self._trials.attacks_on(own)[0])  # beside the training, which comes first
        if (weights := await self._train_baseline(own)) is None:
            return
        # The first cut is the control, and the deep ones are those that may pass.
        latest_start = time.monotonic() + _DECODING_SHARE * (self._runner.deadline - time.monotonic())
        order = [audit.cuts[0], *sorted(audit.cuts[:0:-1], key=lambda cut: cut is not own_cut)]
        await all_of(self._decode(cut, weights, latest_start) for cut in order)
        promising = self._promising()
        candidates = [self._candidate(cut, defences) for cut in promising for defences in self._trials.defences]
        if own_cut not in promising:  # what the user has now, for comparison
            candidates += [self._candidate(own_cut, defences) for defences in ([], self._trials.own_defences)]
        own.reconstruction = own_cut.reconstruction
        self._note_floor(own, own_cut.floor, own_cut.reconstruction.run if own_cut.reconstruction else "")
        await all_of(self._try(candidate) for candidate in {id(it): it for it in candidates}.values())

    def _candidate(self, cut: CutFinding, defences: list[str]) -> Candidate:
        for candidate in self._audit.candidates:
            if (candidate.cut, candidate.defences) == (cut.cut, defences):
                return candidate
        self._audit.candidates.append(candidate := Candidate(cut=cut.cut, layers=cut.layers, defences=defences))
        candidate.why_not = OUT_OF_TIME
        candidate.thefts = [
            Theft(attack=name, run=run_name(cut.cut, [*defences, name]), why_not=OUT_OF_TIME)
            for name in self._trials.attacks_on(candidate)
        ]
        return candidate

    async def _train_baseline(self, own: Candidate) -> str | None:
        """The file of the model as it is trained with no defence and no attacker."""
        audit, began, name = self._audit, time.monotonic(), "training"
        try:
            result = await self._runner.run(name, self._trials.training(own, with_decoder=False), self._latest_start)
        except UnfinishedError as error:
            if str(error) != OUT_OF_TIME:
                raise RunError(f"the model could not be trained, as {error}") from error
            return None
        # No other run is shorter, so one that starts later than this is time lost.
        self._latest_start -= time.monotonic() - began
        audit.data, audit.start, audit.target = result.data, result.start, result.target
        audit.versions, audit.hardware = result.versions, result.hardware
        own.target, own.why_not = result.target, ""
        set_stolen_limit(audit)
        return str((self._runner.folder / name / "target.safetensors").absolute())

    async def _decode(self, cut: CutFinding, weights: str, latest_start: float) -> None:
        name = run_name(cut.cut, ["decoder"])
        try:
            result = await self._runner.run(name, self._trials.decoding(cut, weights), latest_start)
        except UnfinishedError as error:
            cut.why_not = str(error)
        else:
            cut.reconstruction, cut.floor = _reconstruction(name, result), result.floor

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
        attacks = [
            self._start_attack(candidate, theft.attack) for theft in candidate.thefts if theft.attack != "train-me"
        ]
        await asyncio.sleep(0)  # they take their places in the queue
        if candidate.target is None:
            await self._train(candidate)
        await asyncio.gather(*attacks)

    async def _train(self, candidate: Candidate) -> None:
        name = run_name(candidate.cut, [*candidate.defences, "training"])
        try:
            result = await self._runner.run(
                name, self._trials.training(candidate, with_decoder=True), self._latest_start
            )
        except UnfinishedError as error:
            candidate.why_not = str(error)
        else:
            candidate.target, candidate.reconstruction, candidate.why_not = (
                result.target,
                _reconstruction(name, result),
                "",
            )
            self._note_floor(candidate, result.floor, name)

    def _note_floor(self, candidate: Candidate, floor: FloorResult | None, run: str) -> None:
        candidate.floor = floor
        if self._counts_floor:  # the attacker has real images, so the floor is one of its attacks
            stolen = floor.balanced_accuracy if floor else None
            candidate.thefts.append(
                Theft(attack="train-me", run=run, stolen=stolen, why_not="" if floor else OUT_OF_TIME)
            )

    def _start_attack(self, candidate: Candidate, attack: str) -> asyncio.Task[None]:
        theft = next(it for it in candidate.thefts if it.attack == attack)
        if theft.run not in self._attacks:
            self._attacks[theft.run] = asyncio.create_task(self._attack(candidate, theft))
        return self._attacks[theft.run]

    async def _attack(self, candidate: Candidate, theft: Theft) -> None:
        try:
            result = await self._runner.run(
                theft.run, self._trials.attacking(candidate, theft.attack), self._latest_start
            )
        except UnfinishedError as error:
            theft.why_not = str(error)
            return
        stolen = result.extraction and result.extraction.relabelled
        theft.stolen, theft.why_not = (stolen.balanced_accuracy, "") if stolen else (None, "it kept no surrogate")


def _reconstruction(run: str, result: Result) -> Reconstruction:
    inversion = result.inversion
    assert inversion is not None
    assert inversion.label_floor is not None
    attackers = inversion.attackers.values()
    return Reconstruction(
        run=run,
        psnr=inversion.psnr,
        mse=inversion.mse,
        psnr_gain=inversion.psnr - inversion.label_floor.psnr,
        ssim_gain=max(leak.ssim for leak in attackers) - inversion.label_floor.ssim,
        still_gaining=inversion.still_gaining or 0,
        leaked=max(leak.leaked for leak in attackers),
        images=inversion.images,
    )
