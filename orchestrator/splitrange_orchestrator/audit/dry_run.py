"""`splitrange audit --dry-run`: what an audit would try, and whether its time is enough."""

from rich.console import Console

from splitrange.settings.audit_settings import DATA, MODEL
from splitrange_orchestrator.audit.options import Options
from splitrange_orchestrator.audit.trials import Trials
from splitrange_orchestrator.audit.verdict import describe_candidate
from splitrange_orchestrator.console import say
from splitrange_orchestrator.experiment.data_summary import describe_images
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.launch.estimates import estimate
from splitrange_orchestrator.launch.slots import most_memory
from splitrange_orchestrator.units import counted, duration

# For each seed, in runs of the user's settings: round figures from the audits in benchmarks/audit.md.
_RUNS_A_SEED = {DATA: 1.2, MODEL: 2}


def show_plan(experiment: Experiment, trials: Trials, console: Console) -> None:
    most_memory([experiment])
    settings, options = experiment.settings, Options(experiment, trials)
    own, threats = options.candidate(options.own_cut, options.own_defences, {}, settings.seed), settings.audit.threats
    lines = [*describe_images(experiment), f"First your own settings: {describe_candidate(own)}."]

    def cuts(*, are_deeper: bool) -> str:
        names = [str(it.cut) for it in options.allowed_cuts if (it.layers > options.own_cut.layers) == are_deeper]
        return ", ".join(names) or "none"

    if DATA in threats:
        defences = ", ".join(options.defences[DATA]) or "no defence"
        lines.append(
            f"If the server can see the inputs: {defences}; and then the deeper cuts: {cuts(are_deeper=True)}."
        )
    if MODEL in threats:
        cures = "labels only, and a rate limit" if settings.is_inference else ", ".join(options.defences[MODEL])
        lines.append(f"If a client can steal the model: {cures or 'no defence'}, at the cuts {cuts(are_deeper=False)}.")
        budget = f", and {trials.queries:,} answers" * settings.is_inference
        images = f", or {counted(trials.samples, 'image')}" * bool(trials.samples)
        lines.append(f"A thief has no images{images}{budget}.")
    if idle := [it for it in settings.audit.defences if it not in (*options.defences[DATA], *options.defences[MODEL])]:
        lines.append(f"Left out, as they act only in training: {', '.join(idle)}.")
    seconds = estimate(experiment).seconds * settings.audit.seeds * sum(_RUNS_A_SEED[it] for it in threats)
    lines.append(f"Roughly {duration(seconds)}, if the first cures hold. A longer search can take several times that.")
    for line in lines:
        say(console, line)
    if seconds > 60 * settings.audit.minutes:
        warning = f"audit.minutes = {settings.audit.minutes:g} is likely too little; raise it, or run the audit twice."
        say(console, warning, "yellow")
    say(console, "Nothing was started.")
