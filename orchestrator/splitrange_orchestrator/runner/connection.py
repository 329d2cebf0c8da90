"""The orchestrator on the network, for as long as a run lasts: its channels, the services' leases, and `/metrics`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from splitrange_orchestrator.federation.calls import Federation
from splitrange_orchestrator.federation.recovery import Recovery
from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_orchestrator.launch.leases import Leases
from splitrange_orchestrator.runner.context import Run
from splitrange_orchestrator.runner.metrics import RunState
from splitrange_services.parties import Role
from splitrange_services.runtime.metrics_page import LAST_SCRAPE_SECONDS, MetricsPage

# How long a run that did not complete waits for services and scrapes.
_HURRIED_SECONDS = 3


@asynccontextmanager
async def connect(run: Run, endpoints: Endpoints, metrics_address: str) -> AsyncIterator[tuple[Federation, Recovery]]:
    page = MetricsPage(run.metrics.metrics)
    with page.serving(metrics_address) as own:

        def list_targets() -> None:
            run.writer.folder.write_metrics_targets({Role.ORCHESTRATOR: own} | endpoints.metrics_addresses)

        federation = Federation(run.writer.result.run, endpoints, run.settings.deadline_seconds)
        leases = Leases(federation.channels, run.metrics.metrics if endpoints.options.relay_client_metrics else None)
        renewing = None if endpoints.launcher else asyncio.create_task(leases.keep())
        announcing = asyncio.create_task(_announce_dashboard(run, endpoints, page))
        state = RunState.FAILED
        async with aclosing(federation):
            try:
                yield federation, Recovery(endpoints, federation, list_targets)
                state = RunState.COMPLETED
            except asyncio.CancelledError:
                state = RunState.INTERRUPTED
                raise
            finally:
                run.metrics.post_state(state)
                announcing.cancel()
                if renewing:
                    renewing.cancel()
                seconds = LAST_SCRAPE_SECONDS if state is RunState.COMPLETED else _HURRIED_SECONDS
                if not (endpoints.launch and state is RunState.INTERRUPTED):
                    await leases.release(seconds)
                await page.last_scrape(seconds)


async def _announce_dashboard(run: Run, endpoints: Endpoints, page: MetricsPage) -> None:
    """Until Prometheus knows the run, Grafana would open the previous one."""
    if endpoints.options.dashboard:
        await page.first_scrape()
        run.view.show_note(f"Dashboard: {endpoints.options.dashboard_of(run.writer.result.run)}")
