"""Finding the run that an orchestrator had begun before Docker or Kubernetes started it again."""

import hashlib
from pathlib import Path

from splitrange_orchestrator.launch.endpoints import Endpoints
from splitrange_orchestrator.results.stored_run import is_run


def mark_of(endpoints: Endpoints) -> str:
    """A file's name. Compose has no id for one `up`, but makes new certificates for each."""
    assert endpoints.launch is not None
    return f"launch-{hashlib.sha256(endpoints.credentials.certificate + endpoints.launch.encode()).hexdigest()[:16]}"


def earlier_run(endpoints: Endpoints, out: Path | None) -> Path | None:
    marks = out.glob(f"logs/{mark_of(endpoints)}") if out else Path("runs").glob(f"*/logs/{mark_of(endpoints)}")
    return next((mark.parents[1] for mark in marks if is_run(mark.parents[1])), None)
