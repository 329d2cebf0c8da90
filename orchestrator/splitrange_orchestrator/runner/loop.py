"""The rounds of a run. Start reading here: `docs/architecture.md` lists the files that one round passes through."""

from functools import partial

from splitrange.scoring.scores import beats_guessing
from splitrange_orchestrator.evaluation.referee import Evaluation, Referee
from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.dropouts import Dropouts
from splitrange_orchestrator.federation.round import average, train
from splitrange_orchestrator.runner.checkpointing import Checkpointer, require_same_scores
from splitrange_orchestrator.runner.context import Run
from splitrange_orchestrator.runner.final import FinalEvaluation
from splitrange_orchestrator.runner.round_record import round_record

_POOR_START = (
    "The model starts no better than a guess. If it should know these classes, check data.classes, data.size, "
    "data.mean and data.deviation. If it is new, set train.lr, as it is taken for trained and learns slowly."
)


async def run_rounds(run: Run, federation: Federation, dropouts: Dropouts) -> None:
    """On services that have just been configured. If one is lost, `rollback.py` calls this again."""
    referee = Referee(federation, run.truth, dropouts.scored_attacker, run.settings.train.device)
    checkpointer = Checkpointer(run, federation, dropouts)
    start = await _score_start_and_restore(run, referee, checkpointer)

    for number in range(len(run.writer.rounds) + 1, run.settings.rounds + 1):
        if _has_theft_ended(run):
            break

        # Sample: the schedule draws the round's clients, and any that are away are left out.
        plan = await dropouts.select_clients(run.schedule.plan(number))

        # Train: the clients step with the split server, and then upload their encrypted updates.
        outcome = await train(plan, federation, dropouts, partial(run.view.show_batch, len(plan.roster)))

        # Average: the key service decrypts the sum, and the aggregator applies it to the client half.
        await average(outcome, federation, dropouts)
        dropouts.end_round()

        # Score: the referee fetches the target and the attacker's surrogate, and tests both.
        referee.attacker = dropouts.scored_attacker
        evaluation = await referee.evaluate(number)
        if run.settings.report.variance:
            evaluation = await referee.with_variance(evaluation, number)
        run.add_round(round_record(outcome, evaluation, dropouts))

        # Checkpoint: each party's `state_dict` goes to the run's folder.
        await checkpointer.save_if_due()

    if run.truth.victims:
        await dropouts.rejoin(list(dropouts.absent))  # their images may be among those that are attacked
    await FinalEvaluation(run).evaluate(federation, referee, start)


def _has_theft_ended(run: Run) -> bool:
    stolen, enough = run.writer.rounds[-1].extraction if run.writer.rounds else None, run.settings.attack.stop_at
    return stolen is not None and enough is not None and stolen.balanced_accuracy >= enough


async def _score_start_and_restore(run: Run, referee: Referee, checkpointer: Checkpointer) -> Evaluation:
    """Gives round 0's scores, which are taken before any checkpoint replaces the starting model."""
    start = await referee.evaluate(0, is_start=True)
    run.writer.update(start=start.target)
    assert run.writer.result.data is not None
    counts = run.writer.result.data.test_counts
    if checkpoint := run.writer.checkpoint:
        await checkpointer.restore(checkpoint)
        restored = await referee.evaluate(len(run.writer.rounds))  # the next round's drift is from this one
        require_same_scores(checkpoint, restored, counts, has_attacker=bool(referee.attacker))
        run.metrics.post_round(run.writer.rounds[-1])
    run.view.show_start(start.target, run.writer.rounds)
    if run.experiment.model_info.is_trained and not beats_guessing(start.target.balanced_accuracy, counts):
        run.view.show_note(_POOR_START)
    return start
