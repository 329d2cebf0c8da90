"""A run from its first call to its report, on services that are already listening."""

import asyncio
from contextlib import aclosing
from functools import partial

import numpy as np
import torch
from safetensors.torch import save

from splitrange.catalogue import DECODER
from splitrange.data.batches import Standardiser
from splitrange.defences.privacy import epsilon
from splitrange.settings.loading import with_values
from splitrange_orchestrator.appraisal import Appraisal, appraise
from splitrange_orchestrator.briefing import brief
from splitrange_orchestrator.checkpointer import Checkpointer
from splitrange_orchestrator.concurrency import unless_lost
from splitrange_orchestrator.cores import usable_cores
from splitrange_orchestrator.digests import Fingerprints, lasting_fingerprint
from splitrange_orchestrator.experiment import Experiment
from splitrange_orchestrator.federation import Federation
from splitrange_orchestrator.ground_truth import GroundTruth, chosen_images
from splitrange_orchestrator.journal import Journal
from splitrange_orchestrator.leases import Leases
from splitrange_orchestrator.model_thread import in_model_thread
from splitrange_orchestrator.predictions import predictions_csv
from splitrange_orchestrator.provenance import describe_data, describe_hardware, describe_software
from splitrange_orchestrator.records import InversionResult, PrivacyResult
from splitrange_orchestrator.referee import Examination, Referee
from splitrange_orchestrator.report.gallery import GENERATED, write_row
from splitrange_orchestrator.report.pictures import ORIGINALS, RECONSTRUCTIONS, png
from splitrange_orchestrator.rounds import play_round
from splitrange_orchestrator.schedule import Schedule
from splitrange_orchestrator.scoreboard import RunState, Scoreboard
from splitrange_orchestrator.sites import Site
from splitrange_orchestrator.tally import clients_in, most_uploads, tally_dispatch, tally_encryption
from splitrange_orchestrator.view import View
from splitrange_services.metrics_page import LAST_SCRAPE_SECONDS, MetricsPage
from splitrange_services.parties import Role

# How long a run that did not complete waits for services and scrapes.
_HURRIED_SECONDS = 3
_SHOWN_ROWS = 6


class Match:
    def __init__(self, experiment: Experiment, schedule: Schedule, journal: Journal, view: View) -> None:
        torch.set_num_threads(usable_cores())
        self._experiment = experiment
        self._settings = experiment.settings
        self._schedule = schedule
        self._journal = journal
        self._view = view
        self._truth = GroundTruth.of(experiment)
        # Now, as the files may be edited while the run goes on.
        self._fingerprint = lasting_fingerprint(self._settings) if self._settings.rounds else ""
        self._scoreboard = Scoreboard(journal.result.run, self._settings, schedule)
        journal.note(
            data=describe_data(self._truth),
            versions=describe_software(experiment.backend),
            inputs=Fingerprints().code_and_weights(self._settings),
            attacker=schedule.attacker,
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
        start = await referee.examine(0, is_start=True)
        self._journal.note(start=start.target)
        checkpointer = Checkpointer(self._settings, self._fingerprint, self._journal, federation, self._view.show_note)
        if checkpoint := self._journal.checkpoint:
            await checkpointer.restore(checkpoint)
            await referee.examine(len(self._journal.rounds))  # the next round's drift is from this one
            self._scoreboard.post_round(self._journal.rounds[-1])
        self._view.show_start(start.target, self._journal.rounds)
        for number in range(len(self._journal.rounds) + 1, last + 1):
            plan = self._schedule.plan(number)
            on_batch = partial(self._view.show_batch, len(plan.roster))
            record = await play_round(plan, self._schedule, federation, referee, on_batch)
            self._journal.add_round(record)
            self._scoreboard.post_round(record)
            self._view.show_round(record)
            await checkpointer.save_if_due()
        self._view.show_stage("finishing")
        await federation.finish(self._schedule.clients, self._schedule.plan(last))
        final = await referee.examine(last) if last else start
        self._scoreboard.post_scores(final.target, final.extraction)
        for name, state in final.whole_models().items():
            self._journal.folder.write(f"{name}.safetensors", save(state))
        columns = {"round_0": start.target_labels, "target": final.target_labels, "surrogate": final.stolen_labels}
        chosen = chosen_images(self._experiment)
        self._journal.folder.write("predictions.csv", predictions_csv(chosen, columns))
        preview = await referee.preview(last) if final.extraction else None
        if preview is not None and self._settings.report.images:
            pixels = Standardiser(self._truth.statistics, preview.device).to_pixels(preview[:_SHOWN_ROWS])
            write_row(self._journal.folder.path, GENERATED, map(np.concatenate, pixels.permute(1, 0, 3, 4, 2).numpy()))
        queries = sum(client.queries for client in clients_in(self._journal.rounds, attacker=True))
        appraisal = await in_model_thread(appraise, self._experiment, self._truth, referee, final, preview, queries)
        self._conclude(final, appraisal, await self._probe(federation, final))

    async def _probe(self, federation: Federation, final: Examination) -> InversionResult | None:
        if self._truth.victims is None:
            return None
        from splitrange_orchestrator.decoder_probes import DecoderProbes  # scipy is slow to import
        from splitrange_orchestrator.probes import Probes

        def on_progress(share: float) -> None:
            self._view.show_inversion(share)
            self._scoreboard.post_inversion_progress(share)

        probes: Probes | DecoderProbes
        if self._settings.inversion.attack == DECODER:
            self._view.show_stage("decoding activations")
            probes = DecoderProbes(
                self._experiment, self._truth, self._schedule, federation, final.client_half, on_progress
            )
        else:
            self._view.show_stage("inverting updates")
            probes = Probes(self._settings, self._truth, self._schedule, federation, on_progress)
        inversion = await probes.run()
        self._scoreboard.post_inversion(inversion)
        if self._settings.report.images:
            gallery = probes.gallery
            for name, images in gallery.items():
                write_row(self._journal.folder.path, name, images)
            if inversion.label_floor:
                for file, row in ((ORIGINALS, "original"), (RECONSTRUCTIONS, inversion.strongest)):
                    shown = gallery[row][:: max(1, inversion.images // _SHOWN_ROWS)][:_SHOWN_ROWS]
                    self._journal.folder.write(file, png(np.hstack(list(shown)), len(shown)))
        return inversion

    def _conclude(self, final: Examination, appraisal: Appraisal, inversion: InversionResult | None) -> None:
        settings, rounds = self._settings, self._journal.rounds
        values, privacy = self._truth.update_values, None
        # In split mode the activations leave a client untouched, and no ε covers them.
        if "dp" in settings.defence.client and rounds and not self._experiment.is_split:
            uploads = most_uploads(rounds, self._journal.result.lost_uploads)
            privacy = PrivacyResult(
                epsilon=epsilon(settings.defence, uploads), delta=settings.defence.dp_delta, uploads=uploads
            )
        self._journal.note(
            status="completed",
            target=final.target,
            **appraisal._asdict(),
            dispatch=tally_dispatch(rounds) if settings.defence.reply != "none" and rounds else None,
            inversion=inversion,
            privacy=privacy,
            encryption=tally_encryption(rounds, inversion, settings, values) if self._experiment.backend else None,
        )
