"""A run's checkpoints on disk. One counts only once it is whole, and only while its files have their digests."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from splitrange_orchestrator.experiment.fingerprints import digest_of_file
from splitrange_orchestrator.results.folder import durably
from splitrange_orchestrator.results.records import RoundRecord

_MANIFEST = "checkpoint.json"
_KEPT = 2
STATE_FORMAT = 2


class Manifest(BaseModel):
    """`fingerprint` is of the run's settings, code and data. A client that was `absent` has no file."""

    #: Of the parties' files. 0.6.0 wrote format 1, and no such key.
    state_format: int = 1
    fingerprint: str
    devices: list[str]
    rounds: list[RoundRecord]
    absent: dict[str, str] = {}
    sha256: dict[str, str] = {}


class Checkpoint(NamedTuple):
    folder: Path
    manifest: Manifest

    def file_of(self, party: str) -> Path:
        return self.folder / f"{party}.safetensors"


class Checkpoints:
    def __init__(self, run_folder: Path) -> None:
        self.path = run_folder / "checkpoints"

    def newest(self) -> tuple[Checkpoint | None, list[Path]]:
        """With the newer ones that are damaged."""
        damaged: list[Path] = []
        for folder in reversed(self._all()):
            with suppress(OSError, ValueError):
                content = (folder / _MANIFEST).read_bytes()
                found = Checkpoint(folder, Manifest.model_validate_json(content))
                if folder.name.endswith(_mark(content)) and all(
                    digest_of_file(found.file_of(party)) == digest for party, digest in found.manifest.sha256.items()
                ):
                    return found, damaged
            damaged.append(folder)
        return None, damaged

    @contextmanager
    def adding(self, manifest: Manifest) -> Iterator[Checkpoint]:
        """The caller writes each party's file, and puts its digest in the manifest."""
        partial = self.path / ".partial"
        try:
            partial.mkdir(parents=True, exist_ok=True)
            yield Checkpoint(partial, manifest)
            with durably(partial / _MANIFEST) as file:
                file.write(content := manifest.model_dump_json().encode())
            partial.rename(self.path / f"round-{len(manifest.rounds):06}-{_mark(content)}")
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        for old in self._all()[:-_KEPT]:
            shutil.rmtree(old)

    def clear(self) -> None:
        for folder in self.path.glob("*"):
            if folder.is_file():
                folder.unlink()
            shutil.rmtree(folder, ignore_errors=True)

    def _all(self) -> list[Path]:
        return sorted(self.path.glob("round-*"))


def _mark(manifest: bytes) -> str:
    return hashlib.sha256(manifest).hexdigest()[:8]
