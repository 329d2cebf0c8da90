"""How far a sweep is, and how long the rest will take."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from splitrange_orchestrator.console import say
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.sweep.plan import Cell
from splitrange_orchestrator.units import duration

_QUIET_SECONDS = 60
_BAR_WIDTH = 40


class Progress:
    """A cell is expected to take as long as its variant's others, or else as its steps do at the sweep's pace."""

    def __init__(
        self, waiting: Sequence[Cell], total: int, experiments: Mapping[str, Experiment], jobs: int, console: Console
    ) -> None:
        self._waiting = {cell.name: cell for cell in waiting}
        self._total, self._jobs, self._console = total, jobs, console
        self._steps = {name: max(1, it.settings.rounds * it.counts.steps) for name, it in experiments.items()}
        # For each running cell: when it began, its rounds then, and its rounds now.
        self._running: dict[str, tuple[float, int, int]] = {}
        self._seconds: dict[str, tuple[str, float]] = {}
        self._failed = 0
        self._printed = time.monotonic()
        self._panel = Group()

    def begin(self, cell: Cell, rounds: int) -> None:
        self._running[cell.name] = time.monotonic(), rounds, rounds

    def advance(self, cell: Cell, rounds: int) -> None:
        began, before, last = self._running[cell.name]
        before = min(before, rounds)  # a run that is resumed goes back to its checkpoint
        self._running[cell.name] = began, before, rounds
        if rounds > last:
            pace = (time.monotonic() - began) / (rounds - before)
            self._seconds[cell.name] = cell.variant.name, pace * cell.settings.rounds
        if not self._console.is_interactive and time.monotonic() - self._printed > _QUIET_SECONDS:
            self._say("; ".join(map(self._position, self._running)))
        self._draw()

    def end(self, cell: Cell, failure: str | None = None) -> None:
        del self._waiting[cell.name]
        began, before, _ = self._running.pop(cell.name, (None, 0, 0))
        if failure:
            self._failed += 1
            self._seconds.pop(cell.name, None)
            self._say(f"{cell.name} failed: {failure}")
        elif began is None:
            self._say(f"{cell.name}: done by another invocation")
        else:
            seconds = time.monotonic() - began
            if not before:
                self._seconds[cell.name] = cell.variant.name, seconds
            self._say(f"{cell.name}: done in {duration(seconds)}" + f", from round {before}" * bool(before))
        self._draw()

    def seconds_left(self) -> float | None:
        if not self._seconds or not self._waiting:
            return None
        spent, timed = Counter[str](), Counter[str]()
        for variant, seconds in self._seconds.values():
            spent.update({variant: seconds})
            timed[variant] += 1
        pace = spent.total() / sum(self._steps[variant] * count for variant, count in timed.items())
        left = []
        for name, cell in self._waiting.items():
            variant = cell.variant.name
            whole = spent[variant] / timed[variant] if timed[variant] else pace * self._steps[variant]
            _, _, rounds = self._running.get(name, (0, 0, 0))
            left.append(whole * (1 - rounds / (cell.settings.rounds + 1)))
        return max(sum(left) / self._jobs, *left)

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not self._console.is_interactive:
            yield
            return
        with Live(console=self._console, get_renderable=lambda: self._panel, refresh_per_second=2, transient=True):
            yield

    def _draw(self) -> None:
        if self._console.is_interactive:
            bar = ProgressBar(self._total, self._total - len(self._waiting), _BAR_WIDTH)
            lines = [Text(self._position(name), "dim", no_wrap=True) for name in self._running]
            self._panel = Group(bar, Text(f"  {self._standing()}", "bold"), *lines)

    def _position(self, name: str) -> str:
        return f"{name}: round {self._running[name][2]}/{self._waiting[name].settings.rounds}"

    def _standing(self) -> str:
        done, left = self._total - len(self._waiting) - self._failed, self.seconds_left()
        standing = f"{done}/{self._total} done" + f", {self._failed} failed" * bool(self._failed)
        return standing if left is None else f"{standing}, about {duration(max(1, left))} left"

    def _say(self, news: str) -> None:
        say(self._console, news if self._console.is_interactive else f"[{self._standing()}] {news}")
        self._printed = time.monotonic()
