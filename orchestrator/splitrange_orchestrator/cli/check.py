"""What `splitrange check` does, once its arguments are read."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

import typer

from splitrange.errors import RunError
from splitrange.settings.plugins import kind_of
from splitrange.settings.section import is_plugin
from splitrange_orchestrator.launch.cores import CoreShare
from splitrange_orchestrator.launch.launcher import open_launcher
from splitrange_orchestrator.runner.contract import PARTIES, Contract
from splitrange_services.parties import Role
from splitrange_services.security.certificates import issue_credentials


def check_contract(name: str, assignments: Sequence[str]) -> None:
    name = name if is_plugin(name) else name.lower()
    contract = Contract(kind_of(name), name, assignments)
    with tempfile.TemporaryDirectory(prefix="splitrange-") as logs:
        if breaches := asyncio.run(_count_breaches(contract, Path(logs))):
            raise RunError(f"{name} breaks {breaches} of the contract's promises")


async def _count_breaches(contract: Contract, logs: Path) -> int:
    breaches = 0
    async with open_launcher(logs) as launcher:
        shares = dict.fromkeys(PARTIES, CoreShare(1, 0))
        endpoints = launcher.endpoints_of(shares, issue_credentials([Role.ORCHESTRATOR, *shares]))
        await launcher.start_all()
        async for promise, breach, note in contract.findings(endpoints):
            typer.echo(f"{'broken' if breach else 'kept':8}{promise}")
            if breach or note:
                typer.echo(f"        {breach or note}")
            breaches += bool(breach)
    if contract.is_unrepeatable:
        typer.echo("skipped Repeating and resuming a run, since it draws secret noise.")
    return breaches
