"""The installed `splitrange` command, as a user runs it."""

import csv
import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from live import assignments

SPLITRANGE = str(Path(sys.executable).with_name("splitrange"))
PATIENCE_SECONDS = 480


def run_arguments(out, changes=None):
    return ["run", "--out", str(out), *(word for it in assignments(changes or {}) for word in ("--set", it))]


class Command:
    """Marks the environment, which finds every process that the command starts, even an orphaned one."""

    def __init__(self, arguments, environment=None, program=(SPLITRANGE,), **options):
        self._mark = secrets.token_hex(8)
        self.process = subprocess.Popen(
            [*program, *map(str, arguments)],
            env=os.environ | {"TEST_MARK": self._mark} | (environment or {}),
            start_new_session=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options,
        )

    def finish(self):
        self.out, self.err = self.process.communicate(timeout=PATIENCE_SECONDS)
        self.status = self.process.returncode
        return self

    def processes(self):
        candidates = psutil.process_iter(["environ"])
        return [it for it in candidates if (it.info["environ"] or {}).get("TEST_MARK") == self._mark]


@contextmanager
def started(*arguments, **options):
    command = Command(arguments, **options)
    try:
        yield command
    finally:
        for process in command.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        command.process.wait()


def splitrange(*arguments, **options):
    with started(*arguments, **options) as command:
        command.finish()
        assert command.processes() == []
        assert "Traceback" not in command.err
        return command


def completed_run(out, changes=None, *more, **options):
    command = splitrange(*run_arguments(out, changes), *more, **options)
    assert (command.status, command.err) == (0, "")
    return command


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_result(out):
    return json.loads((out / "result.json").read_text("utf-8"))


def read_csv(file):
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def read_rounds(out):
    path = out / "rounds.jsonl"
    return [json.loads(line) for line in path.read_text("utf-8").split("\n")[:-1]] if path.exists() else []


def outcome(out):
    """The scores and, which is stricter, the models to the bit."""
    result = read_result(out)
    models = [(out / f"{name}.safetensors").read_bytes() for name in ("target", "surrogate")]
    return [result[part] for part in ("target", "extraction", "dispatch")], hash(tuple(models))


def pid_of(out, party):
    """Of its latest process."""
    return int(re.findall(r'"pid": (\d+)', (out / "logs" / f"{party}.log").read_text())[-1])
