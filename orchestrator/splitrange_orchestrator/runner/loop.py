"""A run from its first call to its result, going back to a checkpoint whenever it loses a party that it needs."""

import asyncio
from contextlib import aclosing
from functools import partial

import numpy as np
import torch
from grpc import StatusCode

from splitrange.errors import LostError, RunError
from splitrange.scoring.scores import beats_guessing
from splitrange.settings.loading import with_values
from splitrange_orchestrator.console import View
from splitrange_orchestrator.evaluation.referee import Referee
from splitrange_orchestrator.experiment.fingerprints import Fingerprints, lasting_fingerprint
from splitrange_orchestrator.experiment.ground_truth import GroundTruth
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.dropouts import Dropouts
from splitrange_orchestrator.federation.recovery import Recovery, RollbackError
from splitrange_orchestrator.federation.round import play_round
from splitrange_orchestrator.federation.setups import build_setups
from splitrange_orchestrator.launch.cores import usable_cores
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_orchestrator.launch.leases import Leases
from splitrange_orchestrator.results.checkpoints import Checkpoints
from splitrange_orchestrator.results.contributor_log import ContributorLog
from splitrange_orchestrator.results.writer import ResultWriter
from splitrange_orchestrator.runner.checkpointing import Checkpointer
from splitrange_orchestrator.runner.final import FinalEvaluation
from splitrange_orchestrator.runner.metrics import RunMetrics, RunState
from splitrange_orchestrator.runner.provenance import describe_data, describe_hardware, describe_software
from splitrange_orchestrator.runner.resumption import roll_back
from splitrange_orchestrator.units import plain_text
from splitrange_services.parties import Role
from splitrange_services.runtime.metrics_page import LAST_SCRAPE_SECONDS, MetricsPage
from splitrange_services.transport.statuses import RefusedError

# How long a run that did not complete waits for services and scrapes.
_HURRIED_SECONDS = 3
_MOST_TRIES = 3
_POOR_START = (
    "The model starts no better than a guess. If it should know these classes, check data.classes, data.size, "
    "data.mean and data.deviation. If it is new, set train.lr, as it is taken for trained and learns slowly."
)


class Match:
    def __init__(self, experiment: Experiment, schedule: Schedule, writer: ResultWriter, view: View) -> None:
        torch.set_num_threads(usable_cores())
        self._experiment = experiment
        self._settings = experiment.settings
        self._schedule = schedule
        self._writer = writer
        self._view = view
        self._truth = GroundTruth.of(experiment)
        # Now, as the files may be edited while the run goes on.
        self._fingerprint = lasting_fingerprint(self._settings) if self._settings.rounds else ""
        self._metrics = RunMetrics(writer.result.run, self._settings, schedule)
        writer.update(
            data=describe_data(self._truth),
            versions=describe_software(experiment.backend),
            inputs=Fingerprints().code_and_weights(self._settings),
            attacker=schedule.attacker,
        )

    async def play(self, endpoints: Endpoints, metrics_address: str) -> None:
        metrics, folder = self._metrics.metrics, self._writer.folder
        page = MetricsPage(metrics)
        with page.serving(metrics_address) as own:
            federation = Federation(self._writer.result.run, endpoints, self._settings.deadline_seconds)
            recovery = Recovery(
                endpoints,
                federation,
                lambda: folder.write_metrics_targets({Role.ORCHESTRATOR: own} | endpoints.metrics_addresses),
            )
            leases = Leases(federation.channels, metrics if endpoints.options.relay_client_metrics else None)
            renewing = None if endpoints.launcher else asyncio.create_task(leases.keep())
            announcing = asyncio.create_task(self._announce_dashboard(endpoints, page))
            state = RunState.FAILED
            async with aclosing(federation):
                try:
                    await self._play_through_setbacks(endpoints, federation, recovery)
                    state = RunState.COMPLETED
                except asyncio.CancelledError:
                    state = RunState.INTERRUPTED
                    raise
                finally:
                    self._metrics.post_state(state)
                    announcing.cancel()
                    if renewing:
                        renewing.cancel()
                    seconds = LAST_SCRAPE_SECONDS if state is RunState.COMPLETED else _HURRIED_SECONDS
                    if not (endpoints.launch and state is RunState.INTERRUPTED):
                        await leases.release(seconds)
                    await page.last_scrape(seconds)

    async def _announce_dashboard(self, endpoints: Endpoints, page: MetricsPage) -> None:
        """Until Prometheus knows the run, Grafana would open the previous one."""
        if endpoints.options.dashboard:
            await page.first_scrape()
            self._view.show_note(f"Dashboard: {endpoints.options.dashboard_of(self._writer.result.run)}")

    async def _play_through_setbacks(self, endpoints: Endpoints, federation: Federation, recovery: Recovery) -> None:
        writer, say = self._writer, self._view.show_note
        contributor_log = ContributorLog(Checkpoints(writer.folder.path).path, self._fingerprint)
        furthest, in_vain = -1, 0
        while True:
            dropouts = Dropouts(self._schedule, recovery, contributor_log, writer.rounds, say)
            try:
                async with aclosing(dropouts):
                    return await self._play_once(endpoints, federation, recovery, dropouts)
            except LostError as error:
                cause = await recovery.cause_of_death(*self._schedule.parties) or plain_text(str(error))
            except RollbackError as error:
                cause = str(error)
            in_vain = 0 if len(writer.rounds) > furthest else in_vain + 1
            furthest = max(furthest, len(writer.rounds))
            if in_vain == _MOST_TRIES:
                raise RunError(f"{cause}. The run has gone back {_MOST_TRIES} times and got no further")
            if self._fingerprint and self._fingerprint != lasting_fingerprint(self._settings):
                raise RunError(f"{cause}. The run cannot go back, since its data or code have changed")
            say(f"A party is lost: {cause}")
            roll_back(writer, cause, self._settings, self._schedule, say)
            self._metrics.setbacks.inc()

    async def _play_once(
        self, endpoints: Endpoints, federation: Federation, recovery: Recovery, dropouts: Dropouts
    ) -> None:
        # At first a missing client is more likely a mistake than a fault.
        is_first = not (self._writer.result.resumed or self._writer.result.setbacks)
        party_setup = partial(build_setups, self._experiment, self._truth, self._schedule)
        configured, dropouts.absent = await recovery.configure_all(
            party_setup, [] if is_first else self._schedule.honest
        )
        self._writer.update(hardware=(hardware := describe_hardware(configured)))
        # Parties on unlike machines may settle `auto` differently, and then it stays `auto`.
        chosen = {"train.device": hardware.devices, "train.precision": hardware.precisions}
        agreed = {key: values[0] for key, values in chosen.items() if len(values) == 1}
        self._writer.folder.write_settings(with_values(self._settings, agreed))
        try:
            await self._play_rounds(federation, dropouts)
        except (LostError, RefusedError) as error:
            # The party that fails a call need not be the one that is lost, and one that was started anew refuses it.
            if isinstance(error, LostError) or error.status is StatusCode.FAILED_PRECONDITION:
                await recovery.check_alive(dropouts.scored_attacker)
            raise

    async def _play_rounds(self, federation: Federation, dropouts: Dropouts) -> None:
        referee = Referee(federation, self._truth, dropouts.scored_attacker, self._settings.train.device)
        start = await referee.evaluate(0, is_start=True)
        self._writer.update(start=start.target)
        checkpointer = Checkpointer(self._settings, self._fingerprint, self._writer, federation, self._view.show_note)
        if checkpoint := self._writer.checkpoint:
            await checkpointer.restore(checkpoint, dropouts)
            await referee.evaluate(len(self._writer.rounds))  # the next round's drift is from this one
            self._metrics.post_round(self._writer.rounds[-1])
        self._view.show_start(start.target, self._writer.rounds)
        counts = np.bincount(self._truth.data.test.labels).tolist()
        if self._experiment.model_info.is_trained and not beats_guessing(start.target.balanced_accuracy, counts):
            self._view.show_note(_POOR_START)
        for number in range(len(self._writer.rounds) + 1, self._settings.rounds + 1):
            plan = self._schedule.plan(number)
            record = await play_round(plan, dropouts, federation, referee, self._view.show_batch)
            self._writer.add_round(record)
            self._metrics.post_round(record)
            self._view.show_round(record)
            await checkpointer.save_if_due(dropouts)
        if self._truth.victims:
            await dropouts.rejoin(list(dropouts.absent))
        final_evaluation = FinalEvaluation(
            self._experiment, self._truth, self._schedule, self._writer, self._view, self._metrics
        )
        await final_evaluation.play(federation, referee, start)
