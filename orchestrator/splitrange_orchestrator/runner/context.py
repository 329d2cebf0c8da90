"""What every stage of a run works with."""

from dataclasses import dataclass
from typing import Self

import torch

from splitrange.settings.schema import Settings
from splitrange_orchestrator.console import View
from splitrange_orchestrator.experiment.fingerprints import Fingerprints, lasting_fingerprint
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.launch.cores import usable_cores
from splitrange_orchestrator.results.records import RoundRecord
from splitrange_orchestrator.results.writer import ResultWriter
from splitrange_orchestrator.runner.metrics import RunMetrics
from splitrange_orchestrator.runner.provenance import describe_data, describe_software


@dataclass(frozen=True)
class Run:
    """`fingerprint` is of the settings, data and code as the run began, since their files may be edited meanwhile."""

    experiment: Experiment
    schedule: Schedule
    truth: GroundTruth
    fingerprint: str
    writer: ResultWriter
    view: View
    metrics: RunMetrics

    @classmethod
    def begin(cls, experiment: Experiment, schedule: Schedule, writer: ResultWriter, view: View) -> Self:
        """Shares the data out, and writes down what the run starts from."""
        torch.set_num_threads(usable_cores())
        settings, truth = experiment.settings, GroundTruth.of(experiment)
        fingerprint = lasting_fingerprint(settings) if settings.rounds else ""
        writer.update(
            data=describe_data(truth),
            versions=describe_software(experiment.backend),
            inputs=Fingerprints().code_and_weights(settings),
            attacker=schedule.attacker,
        )
        metrics = RunMetrics(writer.result.run, settings, schedule)
        return cls(experiment, schedule, truth, fingerprint, writer, view, metrics)

    @property
    def settings(self) -> Settings:
        return self.experiment.settings

    def add_round(self, record: RoundRecord) -> None:
        """To the run's folder, Prometheus and the terminal."""
        self.writer.add_round(record)
        self.metrics.post_round(record)
        self.view.show_round(record)
