"""A run as it happens: a live panel on a terminal, plain lines in a pipe."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from splitrange.errors import RunError
from splitrange.scoring.scores import Score, are_unequal
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.results.records import RoundRecord
from splitrange_orchestrator.results.tally import tally_dispatch
from splitrange_orchestrator.units import duration, percent

_QUIET_SECONDS = 30
_SPARKS = "▁▂▃▄▅▆▇█"
_HISTORY = 24
_BAR_WIDTH = 30


class Terminal(Console):
    """Rich would exit at once when its pipe closes, as under `| head`, and leave no record of why."""

    def on_broken_pipe(self) -> None:
        with suppress(SystemExit):
            super().on_broken_pipe()
        raise RunError("its output was closed, as `| head` does; send the output to a file")


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(text, style), soft_wrap=not console.is_terminal)


def say_verdict(console: Console, sentences: Sequence[str]) -> None:
    say(console, f"\n{sentences[0]}", "bold")
    say(console, "\n".join(sentences[1:]))


class View:
    """Keeps track of progress, and prints a line for every round and within slow ones."""

    def __init__(self, experiment: Experiment, console: Console) -> None:
        self._settings = experiment.settings
        self._steps = experiment.steps_by_round
        self._start_round = experiment.counts.start_round
        self._console = console
        self._is_balanced = are_unequal(np.bincount(experiment.source.test.labels).tolist())
        self._stage = "starting the services"
        self._rounds: list[RoundRecord] = []
        self._step = self._batches = 0
        self._inverted: float | None = None
        self._round_began = self._stepped = self._printed = time.monotonic()

    def show_stage(self, stage: str) -> None:
        self._stage, self._stage_began = stage, time.monotonic()
        self._say(stage)

    def show_note(self, note: str) -> None:
        say(self._console, note, "yellow")

    def show_start(self, start: Score, earlier_rounds: Sequence[RoundRecord]) -> None:
        self._rounds, self._step, self._batches, self._inverted = list(earlier_rounds), 0, 0, None
        balanced = "  (the classes are unequal, so accuracies here are balanced)" * self._is_balanced
        say(self._console, f"round 0/{self._settings.rounds}  target {percent(self._accuracy(start))}{balanced}")
        self._stage = ""
        self._round_began = self._printed = time.monotonic()

    def show_batch(self, roster_size: int) -> None:
        self._batches += 1
        self._step, self._stepped = self._batches // roster_size, time.monotonic()
        if self._stepped - self._printed > _QUIET_SECONDS:
            self._say(f"{self._position()}  {self._time_left()}")

    def show_round(self, record: RoundRecord) -> None:
        self._rounds.append(record)
        self._step, self._batches, self._round_began = 0, 0, time.monotonic()
        parts = [f"round {record.round}/{self._settings.rounds}", f"target {percent(self._accuracy(record.target))}"]
        if stolen := record.extraction:
            parts += [f"surrogate {percent(self._accuracy(stolen))}", f"fidelity {percent(stolen.fidelity)}"]
        self._say("  ".join(filter(None, [*parts, self._withheld(), self._time_left()])))

    def show_inversion(self, share: float) -> None:
        self._inverted, self._stepped = share, time.monotonic()
        if self._stepped - self._printed > _QUIET_SECONDS:
            self._say(f"{self._stage}  {share:.0%}  {self._inversion_time_left()}")

    def _accuracy(self, score: Score) -> float:
        return score.balanced_accuracy if self._is_balanced else score.accuracy

    def _inversion_time_left(self) -> str:
        if not self._inverted or self._inverted == 1:
            return ""
        return f"about {duration(max(1, (self._stepped - self._stage_began) * (1 / self._inverted - 1)))} left"

    def _say(self, line: str) -> None:
        self._console.out(line, highlight=False)
        self._printed = time.monotonic()

    def _position(self) -> str:
        number = min(len(self._rounds) + 1, self._settings.rounds)
        return f"round {number}/{self._settings.rounds}  step {self._step}/{self._steps[number - 1] if number else 0}"

    def _steps_left(self) -> int:
        return sum(self._steps[len(self._rounds) :]) - self._step

    def _time_left(self) -> str:
        if not self._steps_left() or not (self._rounds or self._step):
            return ""
        if recent := self._rounds[-3:]:
            pace = sum(record.seconds.total for record in recent) / sum(record.steps for record in recent)
        else:
            pace = (self._stepped - self._round_began) / self._step
        return f"about {duration(max(1, pace * self._steps_left()))} left"

    def _withheld(self) -> str:
        if self._settings.defence.reply == "none" or not self._rounds:
            return ""
        shares = tally_dispatch(self._rounds[-1:])
        return f"withheld: attacker {percent(shares.attacker_withheld)}, honest {percent(shares.honest_withheld)}"


class LiveView(View):
    """Redrawn by rich from the same state, so it prints no lines."""

    def _say(self, line: str) -> None:
        pass

    def __rich__(self) -> Group:
        total = sum(self._steps)
        table = Table.grid(padding=(0, 2))
        for justify in ("left", "left", "right", "left"):
            table.add_column(justify=justify, no_wrap=True)
        if total:
            done = total - self._steps_left()
            table.add_row("progress", _bar(done / total, "white"), f"{done / total:.0%}", self._time_left())
            _add_score(table, "target", "blue", [self._accuracy(record.target) for record in self._rounds], "")
        if self._settings.attack.name != "none":
            stolen = [record.extraction for record in self._rounds if record.extraction]
            _add_score(table, "surrogate", "red", [self._accuracy(score) for score in stolen], self._why_no_surrogate())
            _add_score(table, "fidelity", "yellow", [score.fidelity for score in stolen], "")
        if (inverted := self._inverted) is not None:
            table.add_row("inversion", _bar(inverted, "red"), f"{inverted:.0%}", self._inversion_time_left())
        return Group(Text(self._stage or self._position(), "bold"), table, Text(self._withheld()))

    def _why_no_surrogate(self) -> str:
        if len(self._rounds) + 1 < self._start_round:
            return f"attacker joins in round {self._start_round}"
        return "no surrogate yet"


def _bar(share: float, colour: str) -> ProgressBar:
    return ProgressBar(1, share, _BAR_WIDTH, complete_style=colour, finished_style=colour)


def _add_score(table: Table, name: str, colour: str, history: list[float], while_empty: str) -> None:
    if not history:
        table.add_row(name, _bar(0, colour), "", Text(while_empty, "dim"))
        return
    sparks = "".join(_SPARKS[min(int(share * len(_SPARKS)), len(_SPARKS) - 1)] for share in history[-_HISTORY:])
    table.add_row(name, _bar(history[-1], colour), percent(history[-1]), Text(sparks, colour))


@contextmanager
def open_view(experiment: Experiment, console: Console) -> Iterator[View]:
    if not console.is_interactive:
        yield View(experiment, console)
        return
    view = LiveView(experiment, console)
    with Live(view, console=console, refresh_per_second=4):
        yield view
