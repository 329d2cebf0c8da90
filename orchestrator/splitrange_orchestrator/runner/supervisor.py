"""Starting a run's services and playing it on them, with no service left behind."""

import sys
from contextlib import AsyncExitStack
from importlib import import_module

from splitrange.catalogue import MODELS
from splitrange.settings.plugins import blaming_plugins
from splitrange_orchestrator.console import View
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.launch.cores import share_cores, usable_cores
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_orchestrator.launch.launcher import open_launcher
from splitrange_orchestrator.results.writer import ResultWriter
from splitrange_services.parties import Role
from splitrange_services.runtime.tuning import gc_disabled
from splitrange_services.security.certificates import issue_credentials


async def launch_and_run(
    experiment: Experiment,
    schedule: Schedule,
    endpoints: Endpoints | None,
    metrics_address: str,
    writer: ResultWriter,
    view: View,
) -> None:
    """Without `endpoints`, starts the services here."""
    async with AsyncExitStack() as stack:
        stack.enter_context(blaming_plugins())
        launcher = None
        if not endpoints:
            launcher = await stack.enter_async_context(open_launcher(writer.folder.logs, *model_code(experiment)))
        # Only now, so that this process and the forkserver import torch side by side.
        with gc_disabled():
            from splitrange_orchestrator.launch.memory import estimate_memory, require_room
            from splitrange_orchestrator.runner.connection import connect
            from splitrange_orchestrator.runner.context import Run
            from splitrange_orchestrator.runner.rollback import run_with_rollbacks

        if launcher and (warning := require_room(estimate_memory(experiment))):
            view.show_note(warning)
        run = Run.begin(experiment, schedule, writer, view)
        if launcher:
            _import_while_waiting(experiment)
            shares = share_cores(experiment, schedule, usable_cores())
            endpoints = launcher.endpoints_of(shares, issue_credentials([Role.ORCHESTRATOR, *shares]))
            endpoints.clients_at_once = usable_cores()
        assert endpoints is not None
        async with connect(run, endpoints, metrics_address) as (federation, recovery):
            await run_with_rollbacks(run, federation, recovery)


@gc_disabled()
def _import_while_waiting(experiment: Experiment) -> None:
    """What the end of the run needs. The forkserver is still importing, on another core."""
    import_module("splitrange_orchestrator.report.page")
    if experiment.is_split and experiment.settings.attack.floor_samples:
        import_module("torch._dynamo")  # for the silent thief's optimiser


def model_code(experiment: Experiment) -> list[str]:
    """What the model is likely to need, and every service would be slow to import for itself."""
    if experiment.spec.is_built_in:
        return [MODELS[experiment.spec.name].builder]
    return [name for name in ("torchvision", "timm", "transformers.modeling_utils") if name in sys.modules]
