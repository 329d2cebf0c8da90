"""Who takes part in a round. A client that fails misses the rest of it, and may rejoin, blank, for the next."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from grpc import StatusCode

from splitrange.errors import LostError, RunError
from splitrange_orchestrator.concurrency import cancel_all
from splitrange_orchestrator.experiment.schedule import Round, Schedule
from splitrange_orchestrator.federation.pauses import PauseDetector
from splitrange_orchestrator.federation.recovery import Recovery, RollbackError
from splitrange_orchestrator.federation.round import FaultPolicy
from splitrange_orchestrator.results.contributor_log import ContributorLog, Entry
from splitrange_orchestrator.results.records import RoundRecord
from splitrange_orchestrator.units import counted, plain_text
from splitrange_services.round_plan import is_frozen
from splitrange_services.transport.statuses import CRASHED, status_of

# Of rounds in a row: those that a client leaves before it is shut out, and those with no average before a run fails.
_STRIKES = 3
# A round that can do without a client waits this long for it, once.
_GRACE_SECONDS = 10


class Dropouts(FaultPolicy):
    """A round that is in the contributor log is played as it was before, and has no average if it cannot be."""

    def __init__(
        self,
        schedule: Schedule,
        recovery: Recovery,
        contributor_log: ContributorLog,
        played: Sequence[RoundRecord],
        say: Callable[[str], None],
    ) -> None:
        self._schedule, self._recovery, self._contributor_log, self._say = schedule, recovery, contributor_log, say
        self._pauses = PauseDetector(schedule.deadline_seconds)
        self.attacker = schedule.attacker
        #: `None` once the attacker has been put out of a round, after which its score would understate the theft.
        self.scored_attacker = None if any(self.attacker in it.absent for it in played) else self.attacker
        self.absent: dict[str, str] = {}
        self.unaveraged: str | None = None
        self._recorded = set(played[-1].absent if played else ())
        self._next_round = len(played) + 1
        self._strikes, self._unaveraged_rounds = Counter[str](), 0
        self._returning: dict[str, asyncio.Task[None]] = {}
        self._awaited: set[str] = set()
        self._drawn: list[str] = []
        self._broken: set[str] = set()

    async def aclose(self) -> None:
        self._pauses.stop()
        await cancel_all(self._returning.values())

    async def select_clients(self, plan: Round) -> Round:
        self._pauses.forget()
        self._earlier = earlier = self._contributor_log.entries.get(plan.number)
        self._next_round, self._drawn, self._broken, self.unaveraged = plan.number, plan.roster, set(), None
        self.absent = (earlier.rejoined if earlier else {}) | self.absent
        gone = dict(self.absent)
        self._lost_meanwhile = {name: cause for name, cause in gone.items() if name not in self._recorded}
        if earlier:
            back = await self.rejoin(list(earlier.rejoined))
            self._mark({name: it for name, it in earlier.absent.items() if name not in earlier.contributors})
        else:
            wanted = [name for name in self.absent if self._strikes[name] < _STRIKES]
            back = await self.rejoin(wanted, is_urgent=len(self.present(plan.roster)) < plan.minimum)
        self._rejoined = {name: gone[name] for name in back}
        return replace(plan, roster=self.present(plan.roster))

    async def rejoin(self, names: Sequence[str], *, is_urgent: bool = True) -> list[str]:
        """Those that are not back in time go on trying while the round is played."""
        for name in set(names) - self._returning.keys():
            self._returning[name] = asyncio.create_task(self._recovery.start_again(name))
        if waited := [self._returning[name] for name in names if is_urgent or name not in self._awaited]:
            await asyncio.wait(waited, timeout=None if is_urgent else _GRACE_SECONDS)
        self._awaited.update(names)
        rejoined = []
        for name in [name for name in names if self._returning[name].done()]:
            try:
                self._returning.pop(name).result()
            except RollbackError:
                raise
            except RunError:
                continue
            del self.absent[name]
            self._awaited.remove(name)
            rejoined.append(name)
            self._say(f"{name} has rejoined.")
        return rejoined

    async def drop_client(self, name: str, error: RunError) -> None:
        """Raises unless the run can go on without that party."""
        is_lost = isinstance(error, LostError)
        if name not in self._schedule.clients or (name == self.scored_attacker and status_of(error) is CRASHED):
            raise error
        if is_lost and self._pauses.has_paused:
            raise RollbackError("the orchestrator stood still, and its calls broke off")
        # A client also fails when a server does.
        await self._recovery.check_alive(self.scored_attacker)
        cause = (is_lost and await self._recovery.cause_of_death(name)) or plain_text(str(error))
        if is_lost and (name == self.scored_attacker or self._contributor_log.needs(name, self._next_round)):
            raise RollbackError(cause)
        honest = set(self._drawn) - {self.attacker}
        if name in honest and status_of(error) in (CRASHED, StatusCode.OUT_OF_RANGE):
            self._broken.add(name)
            if 2 * len(self._broken) > len(honest):  # then it is the training that is broken
                raise error
        if name == self.attacker and status_of(error) is StatusCode.OUT_OF_RANGE:
            cause += ", or a lower rate of the attack's own, such as attack.generator_lr"
        self._strikes[name] += 1
        self._mark({name: cause})
        self._say(f"{name} is out{' for good' * (self._strikes[name] == _STRIKES)}: {cause}")

    def uploaders(self, clients: list[str], suspects: list[str]) -> list[str]:
        if self._earlier:
            return [name for name in self.present(clients) if name in self._earlier.contributors]
        return super().uploaders(self.present(clients), suspects)

    def commit_contributors(self, plan: Round, contributors: list[str]) -> bool:
        """Writes them to the log, and says whether their sum may be decrypted."""
        is_opened = super().commit_contributors(plan, contributors)
        if not self._earlier:
            listed = contributors if is_opened else []
            self._contributor_log.add(
                Entry(round=plan.number, rejoined=self._rejoined, absent=self.absent, contributors=listed)
            )
        else:
            self._mark(self._earlier.absent)
            is_opened = is_opened and contributors == self._earlier.contributors
            if self._earlier.contributors and not is_opened:
                self.unaveraged = "it had been averaged before the run went back, over a client that is now missing"
        left = self.present(self._drawn)
        if not (is_opened or is_frozen(plan.kind) or self.unaveraged) and len(left) < plan.minimum:
            self.unaveraged = f"it was left with {counted(len(left), 'client')}, and clients.minimum is {plan.minimum}"
        self._next_round = plan.number + 1
        for name in left:
            del self._strikes[name]
        return is_opened

    def discard(self, error: RunError) -> None:
        self.unaveraged = "its sum failed the checksum, so some client's ciphertexts were damaged or false"

    def end_round(self) -> None:
        """Raises if too many rounds in a row have had no average."""
        self._require_progress()
        self._recorded = set(self.absent)

    @property
    def away(self) -> dict[str, str]:
        """Who missed any of the round, and why. So did one that rejoined at once, since it has lost its state."""
        return self._lost_meanwhile | self.absent

    def _require_progress(self) -> None:
        if self.unaveraged:
            self._say(f"This round has no average: {self.unaveraged}.")
        self._unaveraged_rounds = self._unaveraged_rounds + 1 if self.unaveraged and not self._earlier else 0
        if self._unaveraged_rounds == min(_STRIKES, self._schedule.training_rounds or 1):
            causes = "".join(f"; {cause}" for cause in list(self.absent.values())[:1])
            rounds = counted(self._unaveraged_rounds, "round")
            raise RunError(f"nothing was averaged for {rounds}. As for the last, {self.unaveraged}{causes}")

    def present(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self.absent]

    def _mark(self, absent: dict[str, str]) -> None:
        self.absent |= absent
        if self.attacker in absent:
            self.scored_attacker = None
