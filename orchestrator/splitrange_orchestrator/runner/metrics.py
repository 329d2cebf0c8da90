"""The orchestrator's Prometheus metrics: the scores, which no service knows."""

from enum import IntEnum

from splitrange.scoring.scores import Score, SurrogateScore
from splitrange.settings.schema import Settings
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.results.records import InversionResult, RoundRecord, TheftResult
from splitrange_services.parties import Role
from splitrange_services.runtime.metrics import Metrics


class RunState(IntEnum):
    RUNNING = 0
    COMPLETED = 1
    FAILED = 2
    INTERRUPTED = 3


class RunMetrics:
    def __init__(self, run: str, settings: Settings, schedule: Schedule) -> None:
        self.metrics = metrics = Metrics(Role.ORCHESTRATOR)
        metrics.begin_run(run)
        self._settings = settings
        # A labelled gauge is absent until it is set. A bare one would claim a score of 0 before any was measured.
        self._target = {
            name: metrics.gauge(f"target_{name}", f"The target's {name}.", "model")
            for name in ("accuracy", "balanced_accuracy")
        }
        self._attack = {
            name: metrics.gauge(f"attack_{name}", f"The surrogate's {name}.", "attack")
            for name in ("accuracy", "balanced_accuracy", "fidelity")
        }
        self._theft = {
            name: metrics.gauge(f"theft_{name}", meaning, "samples")
            for name, meaning in (
                ("balanced_accuracy", "The most that a thief with that many real images got by any means."),
                ("share", "How much that is of what there was to steal."),
            )
        }
        self._leak = {
            name: metrics.gauge(f"inversion_{name}", f"The reconstructions' mean {name.upper()}.", "attacker")
            for name in ("psnr", "ssim", "mse")
        }
        self._inversion_progress = metrics.gauge("inversion_progress", "The share that is done.", "attack")
        self._upload_bytes = metrics.gauge("upload_bytes", "One client's last update.", "scheme")
        self._loss = metrics.gauge("loss", "A client's mean loss in its last round, in federated mode.", "client")
        metrics.gauge("encrypted_fraction", "encryption.fraction").set(settings.encryption.fraction)
        self._state = metrics.gauge("run_state", ", ".join(f"{state} {state.name.lower()}" for state in RunState))
        metrics.gauge("run_start_seconds", "When this orchestrator took the run up.").set_to_current_time()
        self._round = metrics.gauge("rounds_finished", "Rounds finished.")
        self._round_seconds = metrics.latency("round_seconds", "A whole round.")
        self._absent = metrics.gauge("clients_absent", "Clients that were away in the last round.")
        self._unaveraged = metrics.counter("unaveraged_rounds", "Rounds that a fault left with no average.")
        self.setbacks = metrics.counter("setbacks", "How often the run has gone back for a lost party.")
        metrics.gauge("rounds_planned", "Rounds in the run.").set(settings.rounds)
        roles = metrics.gauge("client_info", "Each client's role.", "client", "role")
        for name in schedule.clients:
            roles.labels(name, "attacker" if name == schedule.attacker else "honest").set(1)

    def post_round(self, record: RoundRecord) -> None:
        self.post_scores(record.target, record.extraction)
        self._round_seconds.observe(record.seconds.total)
        self._round.set(record.round)
        self._absent.set(len(record.absent))
        self._unaveraged.inc(bool(record.unaveraged))
        if record.uploads:
            self._post_upload(record.bytes.updates / record.uploads)
        if self._settings.mode == "federated":
            for name, client in record.clients.items():
                self._loss.labels(name).set(client.loss)

    def _post_upload(self, size: float) -> None:
        encryption = self._settings.encryption
        self._upload_bytes.labels(encryption.scheme if encryption.fraction else "none").set(size)

    def post_inversion_progress(self, share: float) -> None:
        self._inversion_progress.labels(self._settings.inversion.attack).set(share)

    def post_inversion(self, inversion: InversionResult) -> None:
        strongest = inversion.attackers[inversion.strongest]
        others = {"strongest": strongest, "undefended": inversion.undefended, "floor": inversion.floor}
        for attacker, leak in (inversion.attackers | others).items():
            for name, gauge in self._leak.items() if leak else ():
                gauge.labels(attacker).set(getattr(leak, name))
        if inversion.upload_bytes:
            self._post_upload(inversion.upload_bytes)

    def post_theft(self, theft: TheftResult) -> None:
        for thief in theft.thieves:
            for name, gauge in self._theft.items():
                if (value := getattr(thief, name)) is not None:
                    gauge.labels(thief.samples).set(value)

    def post_scores(self, target: Score, extraction: SurrogateScore | None) -> None:
        for name, gauge in self._target.items():
            gauge.labels(self._settings.model.name).set(getattr(target, name))
        for name, gauge in self._attack.items():
            if extraction:
                gauge.labels(self._settings.attack.name).set(getattr(extraction, name))
            else:
                gauge.clear()

    def post_state(self, state: RunState) -> None:
        self._state.set(state)
