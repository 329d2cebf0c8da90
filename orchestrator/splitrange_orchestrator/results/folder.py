"""The folder that a run writes, and that no other run may touch."""

import datetime
import fcntl
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from splitrange.errors import InputError
from splitrange.settings.schema import Settings
from splitrange.settings.writing import to_toml
from splitrange_orchestrator.results.records import Result, RoundRecord

_RESERVE_BYTES = 2**18


def new_run_id(name: str) -> str:
    return f"{slug(name)}-{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


def name_in(run_id: str) -> str:
    return run_id.rsplit("-", 3)[0]


def slug(name: str, length: int = 40) -> str:
    """Of characters that need no escaping in a path, a label or a query."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[:length] or "run"


@contextmanager
def durably(path: Path, mode: Literal["wb", "ab"] = "wb") -> Iterator[BinaryIO]:
    with path.open(mode) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_whole(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with durably(partial) as file:
            file.write(content)
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def problems_with(out: Path | None) -> list[str]:
    if out is None:
        return []
    try:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            return [_taken(out)]
    except OSError as error:
        return [_unwritable(out, error)]
    return []


def _taken(out: Path) -> str:
    return f"--out {out} is not an empty folder, and nothing is ever overwritten; name a new folder"


def _unwritable(out: Path, error: OSError) -> str:
    return f"the run folder {out} cannot be written ({error.strerror}); name another with --out"


class OutFolder:
    def __init__(self, path: Path, claim: str, *, exists: bool = False) -> None:
        """Making the folder `claim` in it is the claim: of two commands that start together, only one succeeds."""
        self.path = path
        self.report = path / "report.html"
        try:
            (path / claim).mkdir(parents=True, exist_ok=exists)
        except OSError as error:
            raise InputError(_taken(path) if (path / claim).is_dir() else _unwritable(path, error)) from error

    def write(self, name: str, content: bytes) -> None:
        write_whole(self.path / name, content)


class LockedFolder(OutFolder):
    def __init__(self, path: Path, claim: str, *, exists: bool) -> None:
        """It is locked until it is closed, or until this process ends."""
        super().__init__(path, claim, exists=exists)
        self._lock = (path / claim / ".lock").open("ab")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self.close()
            raise InputError(f"{path} is still running; stop that first") from error
        except OSError:  # a file system without locks
            pass

    def close(self) -> None:
        self._lock.close()


class RunFolder(LockedFolder):
    def __init__(self, path: Path, *, exists: bool = False) -> None:
        self._is_new = not os.path.exists(path)
        super().__init__(path, "logs", exists=exists)
        self.logs = path / "logs"
        self._reserve = self.logs / ".reserve"

    @contextmanager
    def reserving_room(self) -> Iterator[None]:
        """Holds a little of the disk, so that a run that fills it can still write down that it failed."""
        try:
            with durably(self._reserve) as file:
                file.write(os.urandom(_RESERVE_BYTES))  # zeros would take no room on a disk that compresses
            yield
        finally:
            self._reserve.unlink(missing_ok=True)

    def discard(self) -> None:
        """Of a run that could not begin, so that the same command can be given again."""
        shutil.rmtree(self.logs, ignore_errors=True)
        for name in ("settings.toml", "result.json", "rounds.jsonl"):
            (self.path / name).unlink(missing_ok=True)
        if self._is_new:
            with suppress(OSError):
                self.path.rmdir()

    def write_settings(self, settings: Settings) -> None:
        self.write("settings.toml", to_toml(settings).encode())

    def write_result(self, result: Result) -> None:
        self.write("result.json", f"{result.model_dump_json(indent=2)}\n".encode())

    def write_rounds(self, records: Sequence[RoundRecord]) -> None:
        self.write("rounds.jsonl", "".join(f"{record.model_dump_json()}\n" for record in records).encode())

    def append_round(self, record: RoundRecord) -> None:
        with (self.path / "rounds.jsonl").open("a", encoding="utf-8") as file:
            file.write(f"{record.model_dump_json()}\n")

    def write_metrics_targets(self, addresses: dict[str, str]) -> None:
        """In the form of Prometheus's file-based discovery. The metrics carry their own labels."""
        targets = [{"targets": [where], "labels": {"__meta_party": name}} for name, where in addresses.items()]
        self.write("prometheus-targets.json", json.dumps(targets, indent=2).encode())
