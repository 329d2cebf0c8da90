"""A run from its first call to its report, on services that are already listening."""

import asyncio
from contextlib import aclosing
from dataclasses import asdict

import torch
from safetensors.torch import save

from splitrange.settings.loading import with_values
from splitrange_orchestrator.briefing import GroundTruth, brief
from splitrange_orchestrator.concurrency import unless_lost
from splitrange_orchestrator.cores import usable_cores
from splitrange_orchestrator.experiment import Experiment
from splitrange_orchestrator.federation import Federation
from splitrange_orchestrator.journal import Journal
from splitrange_orchestrator.leases import Leases
from splitrange_orchestrator.provenance import describe_data, describe_hardware, describe_software
from splitrange_orchestrator.records import ExtractionResult
from splitrange_orchestrator.referee import Examination, Referee
from splitrange_orchestrator.rounds import play_round
from splitrange_orchestrator.schedule import Schedule
from splitrange_orchestrator.scoreboard import RunState, Scoreboard
from splitrange_orchestrator.sites import Site
from splitrange_orchestrator.tally import clients_in, tally_dispatch, tally_encryption
from splitrange_orchestrator.view import View
from splitrange_services.metrics_page import LAST_SCRAPE_SECONDS, MetricsPage
from splitrange_services.parties import Role

# How long a run that did not complete waits for services and scrapes.
_HURRIED_SECONDS = 3


class Match:
    def __init__(self, experiment: Experiment, schedule: Schedule, journal: Journal, view: View) -> None:
        torch.set_num_threads(usable_cores())
        self._experiment = experiment
        self._settings = experiment.settings
        self._schedule = schedule
        self._journal = journal
        self._view = view
        self._truth = GroundTruth.of(experiment)
        self._scoreboard = Scoreboard(journal.result.run, self._settings, schedule)
        journal.note(
            data=describe_data(self._truth), versions=describe_software(experiment.backend), attacker=schedule.attacker
        )

    async def play(self, site: Site, metrics_address: str) -> None:
        metrics = self._scoreboard.metrics
        page = MetricsPage(metrics)
        with page.serving(metrics_address) as own:
            self._journal.folder.write_metrics_targets({Role.ORCHESTRATOR: own} | site.metrics_addresses)
            async with aclosing(
                Federation(self._journal.result.run, site, self._settings.deadline_seconds)
            ) as federation:
                leases = Leases(federation.channels, metrics if site.options.relay_client_metrics else None)
                state = RunState.FAILED
                try:
                    await unless_lost(self._play_rounds(federation, site), site.lost)
                    state = RunState.COMPLETED
                except asyncio.CancelledError:
                    state = RunState.INTERRUPTED
                    raise
                finally:
                    self._scoreboard.post_state(state)
                    seconds = LAST_SCRAPE_SECONDS if state is RunState.COMPLETED else _HURRIED_SECONDS
                    await leases.release(seconds)
                    await page.last_scrape(seconds)

    async def _configure(self, federation: Federation, site: Site) -> None:
        briefings = brief(self._experiment, self._truth, self._schedule, site.addresses)
        hardware = describe_hardware(await federation.configure(briefings))
        self._journal.note(hardware=hardware)
        # Parties on unlike machines may settle `auto` differently, and then it stays `auto`.
        chosen = {"train.device": hardware.devices, "train.precision": hardware.precisions}
        agreed = {key: values[0] for key, values in chosen.items() if len(values) == 1}
        self._journal.folder.write_settings(with_values(self._settings, agreed))

    async def _play_rounds(self, federation: Federation, site: Site) -> None:
        await self._configure(federation, site)
        last = self._settings.rounds
        referee = Referee(federation, self._truth, self._schedule.attacker, self._settings.train.device)
        self._view.show_start()
        for number in range(1, last + 1):
            record = await play_round(number, self._schedule, federation, referee, self._view.show_step)
            self._journal.add_round(record)
            self._scoreboard.post_round(record)
            self._view.show_round(record)
        self._view.show_stage("finishing")
        await federation.finish(self._schedule.clients, last)
        final = await referee.examine(last)
        self._scoreboard.post_scores(final.target, final.extraction)
        self._journal.generated_images = await referee.generated_images(last) if final.extraction else None
        for name, state in final.models.items():
            self._journal.folder.write(f"{name}.safetensors", save(state))
        self._conclude(final)

    def _conclude(self, final: Examination) -> None:
        settings, rounds = self._settings, self._journal.rounds
        extraction = None
        if final.extraction:
            queries = sum(client.queries for client in clients_in(rounds, attacker=True))
            extraction = ExtractionResult(attack=settings.attack.name, queries=queries, **asdict(final.extraction))
        values = self._truth.update_values
        self._journal.note(
            status="completed",
            target=final.target,
            extraction=extraction,
            dispatch=tally_dispatch(rounds) if settings.defence.reply != "none" else None,
            encryption=tally_encryption(rounds, settings, values) if self._experiment.backend else None,
        )
