"""What `splitrange audit` does, once its arguments are read."""

import time
from collections.abc import Sequence
from contextlib import aclosing, closing
from pathlib import Path

from splitrange.errors import InputError, Interrupted
from splitrange.settings.attack_options import OfflineOptions
from splitrange.settings.audit_settings import DATA, MODEL, AuditSettings
from splitrange.settings.plugins import blaming_plugins
from splitrange.settings.schema import Settings
from splitrange_orchestrator.audit.folder import (
    RECOMMENDED,
    AuditFolder,
    earlier_audit,
    fingerprint_of,
    problems_with_folder,
)
from splitrange_orchestrator.audit.judging import judge
from splitrange_orchestrator.audit.records import Audit, Candidate, Limits, ThreatFinding
from splitrange_orchestrator.audit.runner import Runner
from splitrange_orchestrator.audit.trials import Trials
from splitrange_orchestrator.audit.verdict import describe_candidate, describe_finding, not_tested, verdict
from splitrange_orchestrator.console import Terminal, say, say_verdict
from splitrange_orchestrator.experiment.data_summary import describe_images
from splitrange_orchestrator.experiment.prepare import Experiment, experiment_of, read_and_check
from splitrange_orchestrator.experiment.request import read_request
from splitrange_orchestrator.launch.slots import Slots, gpus_to_share, most_memory, usual_jobs
from splitrange_orchestrator.results.folder import new_run_id
from splitrange_orchestrator.runner.forked_runs import open_forked_runs
from splitrange_orchestrator.signals import StopSignals
from splitrange_orchestrator.units import counted, duration

_MOST_JOBS = 4
_STANDINGS = {"meets": "It met", "inconclusive": "IT WAS NOT SHOWN TO MEET", "fails": "IT DID NOT MEET"}


def run_audit(source: str, assignments: Sequence[str], out: Path | None, *, is_dry: bool = False) -> bool:
    """Whether one setting met the limits of every threat. A dry run starts nothing, and gives `True`."""
    began, request = time.monotonic(), read_request(source, assignments)
    checked = read_and_check(request, problems_with_folder(out), runs_here=True)
    experiment = experiment_of(request.name, checked)
    _require_auditable(settings := experiment.settings)
    earlier, trials = earlier_audit(out, checked.settings), Trials(experiment, checked.settings)
    if is_dry:
        from splitrange_orchestrator.audit.dry_run import show_plan  # imports torch, which mistakes do not wait for

        with blaming_plugins():
            show_plan(experiment, trials, Terminal())
        return True
    audit = Audit(
        limits=_limits(settings.audit),
        threats={threat: ThreatFinding() for threat in settings.audit.threats},
        lacks_public_weights=experiment.lacks_public_weights,
        has_hurried_thieves=settings.attack.offline_steps < OfflineOptions().offline_steps,
        fingerprint=fingerprint_of(checked.settings),
    )
    out = out or Path("runs", new_run_id(f"audit-{experiment.name}"))
    command = _Command(audit, experiment, trials, out, began, earlier)
    with StopSignals() as signals:
        command.search(signals)
    command.conclude()
    return audit.outcome == "meets"


class _Command:
    def __init__(
        self, audit: Audit, experiment: Experiment, trials: Trials, out: Path, began: float, earlier: Audit | None
    ) -> None:
        self._audit, self._experiment, self._trials, self._out = audit, experiment, trials, out
        self._settings, self._console = experiment.settings, Terminal()
        self._began, self._earlier = began, earlier
        self._folder: AuditFolder | None = None
        self._said: set[str] = set()

    def search(self, signals: StopSignals) -> None:
        audit = self._audit
        try:
            signals.run(self._search())
            audit.status = "completed"
            judge(audit)
            audit.verdict = list(verdict(audit, self._settings))
            audit.not_tested = list(not_tested(audit, self._settings))
        except Interrupted as error:
            audit.status = "interrupted"
            raise Interrupted(error.number, f" The same command goes on with it, given --out {self._out}") from error
        except BaseException:
            audit.status = "failed"
            raise
        finally:
            self._save()

    def conclude(self) -> None:
        from splitrange_orchestrator.audit.page import write_audit_report  # matplotlib is slow to import

        audit, folder, threats = self._audit, self._folder, list(self._audit.threats)
        assert folder is not None
        with closing(folder):
            for threat, finding in audit.threats.items():
                if finding.recommended and (cure := audit.cure_of(threat)):
                    self._recommend(finding.recommended, cure, [threat])
            self._recommend(RECOMMENDED, audit.recommended or audit.candidates[0], threats)
            shipped = (
                audit.recommended if audit.outcome == "meets" else audit.cure_of(DATA) if DATA in threats else None
            )
            exported = folder.copy_export(shipped) if shipped else []
            say_verdict(self._console, write_audit_report(self._out, self._experiment.name, self._settings))
        say(self._console, f"\nReport: {folder.report}")
        for file in exported[:1]:
            say(self._console, f"The defence, for plain PyTorch: {file}")

    async def _search(self) -> None:
        experiment, settings, audit = self._experiment, self._settings, self._audit
        async with open_forked_runs(experiment) as forked:
            # Only now, so that this process and the forkserver import torch side by side.
            from splitrange_orchestrator.audit.measuring import Measurer
            from splitrange_orchestrator.audit.options import Options
            from splitrange_orchestrator.audit.search import Search

            with blaming_plugins():
                options, memory = Options(experiment, self._trials), most_memory([experiment])
            audit.cuts, jobs = options.cuts, settings.audit.jobs or usual_jobs([experiment], memory, _MOST_JOBS)
            self._folder = AuditFolder(self._out, exists=self._earlier is not None)
            self._folder.clear_conclusions()
            self._save()
            self._introduce(jobs)
            slots, deadline = Slots(jobs, gpus_to_share([experiment])), self._began + 60 * settings.audit.minutes
            async with aclosing(Runner(self._folder.runs, forked, slots, deadline)) as runner:
                measurer = Measurer(audit, options, self._trials, runner, settings)
                with blaming_plugins():
                    await Search(audit, options, measurer, runner, settings, self._on_finding).run()

    def _introduce(self, jobs: int) -> None:
        settings, verb = self._settings, "Going on with the audit of" if self._earlier else "Auditing"
        budget = f"{counted(jobs, 'run')} at a time, for at most {duration(60 * settings.audit.minutes)}"
        say(self._console, f"{verb} {settings.model.name} on {settings.data.source}, {budget}.")
        for line in (*describe_images(self._experiment), f"Audit folder: {self._out}\n"):
            say(self._console, line)

    def _on_finding(self, candidate: Candidate, threat: str) -> None:
        if (line := describe_finding(candidate, threat)) not in self._said:
            self._said.add(line)
            say(self._console, f"[{duration(time.monotonic() - self._began)}] {line}")
            self._save()

    def _save(self) -> None:
        if self._folder:
            self._audit.seconds = time.monotonic() - self._began + (self._earlier.seconds if self._earlier else 0)
            self._folder.write_audit(self._audit)

    def _recommend(self, name: str, candidate: Candidate, threats: Sequence[str]) -> None:
        assert self._folder is not None
        against = " and ".join({DATA: "leaks", MODEL: "theft"}[it] for it in threats)
        standing = _STANDINGS[candidate.outcome_against(threats)]
        heading = f"Setting: {describe_candidate(candidate)}. {standing} the audit's limits on {against}."
        self._folder.write_settings(name, heading, self._trials.recommended(candidate, threats))


def _require_auditable(settings: Settings) -> None:
    if not settings.is_split:
        raise InputError("an audit attacks a cut; set mode to split or inference")
    if not settings.rounds and (MODEL in settings.audit.threats or not settings.is_inference):
        raise InputError("rounds = 0 leaves an audit no round to attack; raise it")


def _limits(options: AuditSettings) -> Limits:
    return Limits(
        psnr_gain=options.max_psnr_gain,
        ssim_gain=options.max_ssim_gain,
        stolen=options.max_stolen,
        accuracy_loss=options.max_accuracy_loss,
        leaked=options.max_leaked,
        is_halfway=options.max_stolen is None,
        seeds=options.seeds,
    )
