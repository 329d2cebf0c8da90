"""The orchestrator's Prometheus metrics: the scores, which no service knows."""

from prometheus_client import Gauge, Histogram

from splitrange.scoring.scores import Score, SurrogateScore
from splitrange.settings.schema import Settings
from splitrange_orchestrator.records import RoundRecord
from splitrange_orchestrator.schedule import Schedule
from splitrange_services.metrics import LATENCY_BUCKETS, new_registry


class Scoreboard:
    def __init__(self, settings: Settings, schedule: Schedule) -> None:
        self.registry = new_registry()
        self._settings = settings
        # A labelled gauge is absent until it is set. A bare one would claim a score of 0 before any was measured.
        self._target = {
            name: self._gauge(f"target_{name}", f"The target's {name}.", "model")
            for name in ("accuracy", "balanced_accuracy")
        }
        self._attack = {
            name: self._gauge(f"attack_{name}", f"The surrogate's {name}.", "attack")
            for name in ("accuracy", "balanced_accuracy", "fidelity")
        }
        self._round = self._gauge("rounds_finished", "Rounds finished.")
        self._gauge("rounds_planned", "Rounds in the run.").set(settings.rounds)
        roles = self._gauge("client_info", "Each client's role.", "client", "role")
        for name in schedule.clients:
            roles.labels(name, "attacker" if name == schedule.attacker else "honest").set(1)
        self._round_seconds = Histogram(
            "splitrange_round_seconds", "A whole round.", buckets=LATENCY_BUCKETS, registry=self.registry
        )

    def post_round(self, record: RoundRecord) -> None:
        self.post_scores(record.target, record.extraction)
        self._round_seconds.observe(record.seconds.total)
        self._round.set(record.round)

    def post_scores(self, target: Score, extraction: SurrogateScore | None) -> None:
        for name, gauge in self._target.items():
            gauge.labels(self._settings.model.name).set(getattr(target, name))
        if extraction:
            for name, gauge in self._attack.items():
                gauge.labels(self._settings.attack.name).set(getattr(extraction, name))

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"splitrange_{name}", meaning, labels, registry=self.registry)
