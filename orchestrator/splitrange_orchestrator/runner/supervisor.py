"""Seeing a run through to one of its three ends, with no service left behind."""

import asyncio
import sys
from contextlib import AsyncExitStack

from splitrange.catalogue import MODELS
from splitrange.errors import Interrupted
from splitrange.settings.plugins import blaming_plugins
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.console import View
from splitrange_orchestrator.experiment.prepare import Experiment
from splitrange_orchestrator.experiment.schedule import Schedule
from splitrange_orchestrator.launch.cores import share_cores, usable_cores
from splitrange_orchestrator.launch.endpoints import Site
from splitrange_orchestrator.launch.launcher import open_nursery
from splitrange_orchestrator.results.writer import Journal
from splitrange_orchestrator.signals import cancel_on_signal
from splitrange_services.parties import Role
from splitrange_services.security.certificates import issue_credentials


async def supervise(
    experiment: Experiment, schedule: Schedule, site: Site | None, metrics_address: str, journal: Journal, view: View
) -> None:
    """Without a `site`, starts the services here. Raises if the run did not complete."""
    run = asyncio.create_task(_run(experiment, schedule, site, metrics_address, journal, view))
    received = cancel_on_signal(run)
    try:
        with blaming_plugins():
            await run
    except BaseException as error:
        if journal.result.status == "completed" and received:
            return
        raise (Interrupted(received[0]) if received else error) from error.__cause__


async def _run(
    experiment: Experiment, schedule: Schedule, site: Site | None, metrics_address: str, journal: Journal, view: View
) -> None:
    name = experiment.spec.name
    shared_code = [MODELS[name].builder] if name in MODELS else _libraries_in_use()
    if any(is_plugin(it) for it in (name, *experiment.settings.defence.client)):
        shared_code.append("torch._dynamo")  # torch's optimisers would import it in every client
    async with AsyncExitStack() as stack:
        nursery = None if site else await stack.enter_async_context(open_nursery(journal.folder.logs, *shared_code))
        # Only now, so that this process and the nursery import torch side by side.
        from splitrange_orchestrator.launch.memory import estimate_memory, require_room
        from splitrange_orchestrator.runner.loop import Match

        if nursery and (warning := require_room(estimate_memory(experiment))):
            view.show_note(warning)
        match = Match(experiment, schedule, journal, view)
        if nursery:
            shares = share_cores(experiment, schedule, usable_cores())
            site = nursery.site_of(shares, issue_credentials([Role.ORCHESTRATOR, *shares]))
            site.clients_at_once = usable_cores()
        assert site is not None
        await match.play(site, metrics_address)


def _libraries_in_use() -> list[str]:
    """Those that a user's model is likely to need, and every service would be slow to import for itself."""
    return [name for name in ("torchvision", "timm", "transformers.modeling_utils") if name in sys.modules]
