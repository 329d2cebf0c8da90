"""After the last round: the final scores, the models and pictures, the probes, and the result."""

import numpy as np
from safetensors.torch import save

from splitrange.data.batches import Standardiser
from splitrange.defences.activation import layers_of
from splitrange.defences.client import client_defences
from splitrange.defences.export import exported
from splitrange.errors import InputError, LostError, RunError
from splitrange.models.halves import DEFENCE_LAYERS, Halves
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.evaluation.final_scores import FinalScores, final_scores_of, tries_theft
from splitrange_orchestrator.evaluation.model_thread import in_model_thread
from splitrange_orchestrator.evaluation.referee import Evaluation, Referee
from splitrange_orchestrator.evaluation.theft_control import run_control
from splitrange_orchestrator.experiment.prepare import chosen_images
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.results.gallery import GENERATED, write_row
from splitrange_orchestrator.results.pictures import ORIGINALS, RECONSTRUCTIONS, png
from splitrange_orchestrator.results.predictions import predictions_csv
from splitrange_orchestrator.results.records import InversionResult, PrivacyResult, TheftConditions, TheftResult
from splitrange_orchestrator.results.tally import clients_in, most_uploads, tally_dispatch, tally_encryption
from splitrange_orchestrator.runner.context import Run
from splitrange_orchestrator.units import counted, plain_text
from splitrange_orchestrator.verdicts.theft_outcome import (
    ALONE,
    NO_CONTROL,
    judge_theft,
    stronger_thief,
    theft_by_queries,
    thief_of,
)

_SHOWN_ROWS = 6


class FinalEvaluation:
    def __init__(self, run: Run) -> None:
        self._experiment, self._settings, self._truth = run.experiment, run.settings, run.truth
        self._schedule, self._writer, self._view, self._metrics = run.schedule, run.writer, run.view, run.metrics

    async def evaluate(self, federation: Federation, referee: Referee, start: Evaluation) -> None:
        last = len(self._writer.rounds)
        self._view.show_stage("finishing")
        await federation.finish([referee.attacker] if referee.attacker else [], self._schedule.plan(last))
        final = await referee.evaluate(last) if last else start
        self._metrics.post_scores(final.target, final.extraction)
        for name, state in final.whole_models().items():
            self._writer.folder.write(f"{name}.safetensors", save(state, self._defence_note(referee)))
        for name, content in exported(
            Halves(referee.evaluator.client, referee.evaluator.target), self._truth.spec
        ).items():
            self._writer.folder.write(name, content)
        columns = {"round_0": start.target_labels, "target": final.target_labels, "surrogate": final.stolen_labels}
        chosen = chosen_images(self._experiment)
        self._writer.folder.write("predictions.csv", predictions_csv(chosen, columns))
        preview = await referee.preview(last) if final.extraction else None
        if preview is not None and self._settings.report.images:
            pixels = Standardiser(self._truth.statistics, preview.device).to_pixels(preview[:_SHOWN_ROWS])
            write_row(self._writer.folder.path, GENERATED, map(np.concatenate, pixels.permute(1, 0, 3, 4, 2).numpy()))
        queries = sum(client.queries for client in clients_in(self._writer.rounds, attacker=True))
        if tries_theft(self._experiment) and (samples := len(self._truth.shards.floor)):
            advice = "" if self._settings.attack.samples else " (attack.floor_samples=0 skips this)"
            self._view.show_stage(f"training a thief on {counted(samples, 'image')}{advice}")
        scores = await in_model_thread(final_scores_of, self._experiment, self._truth, referee, final, preview, queries)
        if self._settings.is_inference and scores.extraction:  # a thief need not keep its last copy
            attack = self._settings.attack
            means = scores.means[attack.samples]
            means[attack.name] = max([means[attack.name], *(it.relabelled or 0 for it in self._writer.rounds)])
        inversion = await self._probe(federation, final)
        if theft := await self._judge_theft(federation, final, scores):
            self._metrics.post_theft(theft)
            result = self._writer.result.model_copy(update={"target": final.target})
            theft.by_queries = theft_by_queries(self._settings, result, self._writer.rounds, theft)
        self._conclude(final, scores, inversion, theft)

    def _defence_note(self, referee: Referee) -> dict[str, str] | None:
        """A layer with no weights would leave no other trace in a saved model."""
        return {DEFENCE_LAYERS: self._truth.defence.model_dump_json()} if layers_of(referee.evaluator.client) else None

    async def _judge_theft(self, federation: Federation, final: Evaluation, scores: FinalScores) -> TheftResult | None:
        """Last of all, since a control takes the services over."""
        experiment, settings, attack = self._experiment, self._settings, self._settings.attack
        result = self._writer.result.model_copy(update={"target": final.target, "extraction": scores.extraction})
        conditions = TheftConditions(
            lacks_public_weights=experiment.lacks_public_weights,
            stronger=stronger_thief(settings, has_linear_server_half=experiment.has_linear_server_half),
        )
        theft = judge_theft(settings, result, scores.means, conditions)
        if not (theft and theft.reason == NO_CONTROL and attack.control):
            return theft

        def on_round(number: int) -> None:
            self._view.show_stage(f"the control, with no defence: round {number}/{settings.rounds}")

        assert result.data is not None
        try:
            conditions.control_target, stolen = await run_control(experiment, federation, on_round)
        except LostError:
            raise
        except (InputError, RunError) as error:  # as when it diverges with no defence; the run's own scores stand
            return theft.model_copy(
                update={"reason": f"the control, with no defence, failed: {plain_text(str(error))}"}
            )
        alone = {name: it for name, it in scores.means[attack.samples].items() if name == ALONE}
        means, counts = {attack.name: stolen} | alone, result.data.test_counts
        conditions.control = thief_of(attack.samples, means, conditions.control_target, counts)
        return judge_theft(settings, result, scores.means, conditions)

    async def _probe(self, federation: Federation, final: Evaluation) -> InversionResult | None:
        if self._truth.victims is None:
            return None
        from splitrange_orchestrator.evaluation.probes import run_probes  # scipy is slow to import

        def on_progress(share: float) -> None:
            self._view.show_inversion(share)
            self._metrics.post_inversion_progress(share)

        inversion, gallery = await run_probes(
            self._experiment,
            self._truth,
            self._schedule,
            federation,
            final.client_half,
            self._view.show_stage,
            on_progress,
        )
        self._metrics.post_inversion(inversion)
        if self._settings.report.images:
            for name, images in gallery.items():
                write_row(self._writer.folder.path, name, images)
            if inversion.label_floor:
                for file, row in ((ORIGINALS, "original"), (RECONSTRUCTIONS, inversion.strongest)):
                    shown = gallery[row][:: max(1, inversion.images // _SHOWN_ROWS)][:_SHOWN_ROWS]
                    self._writer.folder.write(file, png(np.hstack(list(shown)), len(shown)))
        return inversion

    def _privacy(self) -> PrivacyResult | None:
        """In split mode the activations leave a client untouched, and no ε covers them."""
        rounds = self._writer.rounds[: self._settings.training_rounds]
        if self._experiment.is_split or not rounds:
            return None
        uploads = most_uploads(rounds, self._writer.result.lost_uploads)
        defence = self._truth.defence
        # Ours first, as they are listed after the plug-ins.
        for name, it in reversed([*zip(defence.client, client_defences(defence, self._truth.spec), strict=True)]):
            found = it.guarantee(uploads) if it.needs.states_epsilon else None
            if found and found.epsilon >= 0 and 0 <= found.delta < 1:
                claimed_by = type(it).__name__ if is_plugin(name) else None
                return PrivacyResult(epsilon=found.epsilon, delta=found.delta, uploads=uploads, claimed_by=claimed_by)
        return None

    def _conclude(
        self, final: Evaluation, scores: FinalScores, inversion: InversionResult | None, theft: TheftResult | None
    ) -> None:
        settings, rounds = self._settings, self._writer.rounds
        values = self._truth.update_values
        self._writer.update(
            status="completed",
            target=final.target,
            extraction=scores.extraction,
            floor=scores.floor,
            theft=theft,
            transfer=scores.transfer,
            analyses=scores.analyses,
            dispatch=tally_dispatch(rounds) if settings.defence.reply != "none" and rounds else None,
            inversion=inversion,
            privacy=self._privacy(),
            encryption=tally_encryption(rounds, inversion, settings, values) if self._experiment.backend else None,
        )
