"""An audit's folder, in which the same command can go on after a stop."""

import hashlib
import json
import shutil
import textwrap
from pathlib import Path

from pydantic import ValidationError

from splitrange.errors import InputError
from splitrange.settings.schema import Settings
from splitrange.settings.writing import to_toml
from splitrange_orchestrator.audit.records import Audit, Candidate
from splitrange_orchestrator.experiment.fingerprints import Fingerprints
from splitrange_orchestrator.results.folder import LockedFolder, problems_with
from splitrange_orchestrator.results.stored_run import is_run, read_result

RECORD, RECOMMENDED = "audit.json", "recommended.toml"
_EXPORTED = "defence_layers.*"


def read_audit(folder: Path) -> Audit:
    try:
        return Audit.model_validate_json((folder / RECORD).read_bytes())
    except ValidationError as error:
        raise InputError(f"{folder / RECORD} is damaged") from error


def problems_with_folder(out: Path | None) -> list[str]:
    return [] if out and (out / RECORD).is_file() else problems_with(out)


def earlier_audit(out: Path | None, settings: Settings) -> Audit | None:
    """Raises if the folder has an audit of something else."""
    if out is None or not (out / RECORD).is_file():
        return None
    if (earlier := read_audit(out)).fingerprint != fingerprint_of(settings):
        raise InputError(
            f"--out {out} has an audit of other settings, data, code or version, and nothing is ever overwritten; "
            "name a new folder. To go on with it, only audit.minutes, audit.jobs and audit.threats may change"
        )
    return earlier


def fingerprint_of(settings: Settings) -> str:
    own = settings.audit.model_dump(mode="json", exclude={"minutes", "jobs", "threats"})
    return hashlib.sha256(json.dumps([Fingerprints().of(settings), own]).encode()).hexdigest()


class AuditFolder(LockedFolder):
    def __init__(self, path: Path, *, exists: bool) -> None:
        super().__init__(path, "runs", exists=exists)
        self.runs = path / "runs"

    def write_audit(self, audit: Audit) -> None:
        audit.runs = sum(is_run(it) and read_result(it).status == "completed" for it in self.runs.iterdir())
        self.write(RECORD, f"{audit.model_dump_json(indent=2)}\n".encode())

    def clear_conclusions(self) -> None:
        """An audit that goes on may come to others."""
        for file in (self.report, *self.path.glob("recommended*.toml"), *self.path.glob(_EXPORTED)):
            file.unlink(missing_ok=True)

    def write_settings(self, name: str, heading: str, settings: Settings) -> None:
        comment = textwrap.fill(heading, 118, initial_indent="# ", subsequent_indent="# ")
        self.write(name, f"{comment}\n\n{to_toml(settings)}".encode())

    def copy_export(self, cure: Candidate) -> list[Path]:
        """The layers of its defence, as they were measured."""
        return [Path(shutil.copy(it, self.path)) for it in sorted((self.runs / str(cure.run)).glob(_EXPORTED))]
