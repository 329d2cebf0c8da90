"""A sweep's folder, which several invocations may share."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from splitrange.errors import InputError
from splitrange_orchestrator.comparison.rows import Comparison, Row
from splitrange_orchestrator.results.folder import problems_with, slug, write_whole
from splitrange_orchestrator.results.stored_run import StoredRun, is_run

PLAN, TABLE = "sweep.json", "sweep.csv"
_LOCKS = "locks"
_FORMAT = 1
_SHOWN_DIGITS = 12


class PlannedRow(BaseModel):
    name: str
    varied: dict[str, str]
    published: str | None
    #: Each seed's fingerprint, with whose first digits its run's folder ends.
    runs: dict[int, str]


class Plan(BaseModel):
    format: int = _FORMAT
    name: str
    against: str
    rows: list[PlannedRow]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            plan = cls.model_validate_json((folder / PLAN).read_bytes())
        except ValidationError as error:
            raise InputError(f"{folder / PLAN} is damaged; run the sweep again, which writes it anew") from error
        if plan.format != _FORMAT:
            raise InputError(f"{folder / PLAN} has format {plan.format}; upgrade splitrange")
        return plan


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._folders: dict[str, Path] = {}
        self._completed: dict[str, StoredRun] = {}
        self.look_again()

    def require_usable(self) -> None:
        # In this order, as another invocation may be making the folder now. It makes the locks first.
        if problems_with(self.path) and not any(os.path.exists(self.path / it) for it in (_LOCKS, PLAN)):
            raise InputError(f"--out {self.path} is neither empty nor a sweep's folder; name a new folder")

    def create(self) -> None:
        try:
            (self.path / _LOCKS).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--out {self.path} cannot be written ({error.strerror}); name another folder") from error

    def look_again(self) -> None:
        with suppress(OSError):
            self._folders = {it.name.rpartition("-")[2]: it for it in sorted((self.path / "runs").iterdir())}

    @property
    def has_runs(self) -> bool:
        return bool(self._folders)

    def releases(self) -> Iterator[str]:
        """The version that last wrote to each run."""
        runs = filter(None, map(self.run_of, self._folders))
        return filter(None, (run.result.versions.get("splitrange") for run in runs))

    def folder_for(self, fingerprint: str, name: str, seed: int) -> Path:
        """A run is found by its fingerprint alone, so a row that is renamed keeps its runs."""
        short = fingerprint[:_SHOWN_DIGITS]
        return self._folders.get(short) or self.path / "runs" / f"{slug(name, 80)}-seed{seed}-{short}"

    def run_of(self, fingerprint: str) -> StoredRun | None:
        if fingerprint in self._completed:
            return self._completed[fingerprint]
        if not (folder := self._folders.get(fingerprint[:_SHOWN_DIGITS])) or not is_run(folder):
            return None
        try:
            run = StoredRun.read(folder)
        except InputError, OSError:  # it is done again
            return None
        if run.is_completed:
            self._completed[fingerprint] = run
        return run

    def is_done(self, fingerprint: str) -> bool:
        run = self.run_of(fingerprint)
        return run is not None and run.is_completed and (run.folder / "report.html").exists()

    @contextmanager
    def claim(self, fingerprint: str) -> Iterator[int | None]:
        """Gives the lock's descriptor, or `None` if another has it. The system frees it when its holders end."""
        with (self.path / _LOCKS / fingerprint[:_SHOWN_DIGITS]).open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                descriptor = file.fileno()
            except BlockingIOError:
                descriptor = None
            self.look_again()
            yield descriptor

    @contextmanager
    def writing_tables(self, plan: Plan) -> Iterator[Comparison]:
        """One at a time, from the runs as they are now, so that the last to write has missed none."""
        self.create()
        with (self.path / _LOCKS / "tables").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            write_whole(self.path / PLAN, f"{plan.model_dump_json(indent=2)}\n".encode())
            yield self.comparison(plan)

    def comparison(self, plan: Plan) -> Comparison:
        self.look_again()
        rows = [
            Row(it.name, {seed: self.run_of(run) for seed, run in it.runs.items()}, it.varied, it.published)
            for it in plan.rows
        ]
        return Comparison(plan.name, rows, plan.against)
