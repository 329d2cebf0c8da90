"""What `splitrange audit` does, once its arguments are read."""

import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

from splitrange.errors import InputError, Interrupted
from splitrange.settings.schema import Settings
from splitrange.settings.writing import to_toml
from splitrange_orchestrator.audit.judging import judge
from splitrange_orchestrator.audit.records import Audit, Limits
from splitrange_orchestrator.audit.runner import Runner
from splitrange_orchestrator.audit.verdict import describe_candidate, not_tested, verdict
from splitrange_orchestrator.console import Terminal, say, say_verdict
from splitrange_orchestrator.experiment.data_summary import describe_images
from splitrange_orchestrator.experiment.prepare import experiment_of, read_and_check
from splitrange_orchestrator.experiment.request import read_request
from splitrange_orchestrator.launch.slots import Slots, gpus_to_share, most_memory, usual_jobs
from splitrange_orchestrator.results.folder import OutFolder, new_run_id, problems_with
from splitrange_orchestrator.signals import StopSignals
from splitrange_orchestrator.units import counted, duration

_MOST_JOBS = 4


def run_audit(source: str, assignments: Sequence[str], out: Path | None) -> bool:
    """Whether something met the limits."""
    began, console = time.monotonic(), Terminal()
    request = read_request(source, assignments)
    checked = read_and_check(request, problems_with(out), runs_here=True)
    experiment = experiment_of(request.name, checked)
    settings, options = experiment.settings, experiment.settings.audit
    if not experiment.is_split or not settings.rounds:
        raise InputError("an audit attacks a cut while the model trains; set mode = split, and rounds to 1 or more")
    from splitrange_orchestrator.audit.search import Search  # imports torch, which mistakes do not wait for
    from splitrange_orchestrator.audit.trials import Trials

    trials, memory = Trials(experiment, checked.settings), most_memory([experiment])
    jobs = options.jobs or usual_jobs([experiment], memory, _MOST_JOBS)
    out = out or Path("runs", new_run_id(f"audit-{experiment.name}"))
    folder = OutFolder(out, "runs")
    limits = Limits(
        psnr_gain=options.max_psnr_gain,
        ssim_gain=options.max_ssim_gain,
        stolen=options.max_stolen,
        accuracy_loss=options.max_accuracy_loss,
        leaked=options.max_leaked,
        is_halfway=options.max_stolen is None,
        seeds=options.seeds,
    )
    audit = Audit(limits=limits, lacks_public_weights=experiment.lacks_public_weights)
    runner = Runner(
        out / "runs",
        Slots(jobs, gpus_to_share([experiment])),
        began + 60 * options.minutes,
        lambda line: say(console, line),
    )
    plan = f"{counted(len(trials.cuts), 'cut')} of {settings.model.name} on {settings.data.source}"
    say(console, f"Auditing {plan}, {counted(jobs, 'run')} at a time, for at most {duration(60 * options.minutes)}.")
    for line in describe_images(experiment):
        say(console, line)
    try:
        with StopSignals() as signals:
            signals.run(Search(audit, trials, runner).run())
        audit.status = "completed"
        judge(audit)
        audit.verdict, audit.not_tested = (
            list(verdict(audit, settings, trials.samples)),
            list(not_tested(audit, settings)),
        )
    except BaseException as error:
        audit.status = "interrupted" if isinstance(error, Interrupted) else "failed"
        raise
    finally:
        audit.runs, audit.seconds = runner.finished, time.monotonic() - began
        folder.write("audit.json", f"{audit.model_dump_json(indent=2)}\n".encode())
    assert audit.recommended is not None
    folder.write("recommended.toml", _recommendation(audit, trials.recommended(audit.recommended)).encode())
    from splitrange_orchestrator.audit.page import write_audit_report  # matplotlib is slow to import

    say_verdict(console, write_audit_report(out, experiment.name, settings))
    say(console, f"\nReport: {folder.report}\nSettings: {out / 'recommended.toml'}")
    return audit.outcome == "meets"


def _recommendation(audit: Audit, settings: Settings) -> str:
    assert audit.recommended is not None
    standing = (
        "It met the audit's limits." if audit.outcome == "meets" else "IT WAS NOT SHOWN TO MEET THE AUDIT'S LIMITS."
    )
    heading = f"Cut {describe_candidate(audit.recommended)}. {standing} Running this file repeats the strongest attack."
    return f"{textwrap.fill(heading, 118, initial_indent='# ', subsequent_indent='# ')}\n\n{to_toml(settings)}"
