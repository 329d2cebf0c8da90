"""The Dockerfile's instructions, for tests that follow them without Docker."""

import shutil

from tools import ROOT


def stages():
    """For each stage, its (instruction, rest of the line) pairs."""
    found = []
    for line in (ROOT / "docker" / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        if line.startswith("FROM"):
            found.append([])
        elif line and not line.startswith("#"):
            found[-1].append(tuple(line.split(" ", 1)))
    return found


def copy_from_context(rest, folder):
    """Follows one COPY, of paths that .dockerignore lets through."""
    *sources, target = rest.split()
    for source in sources:
        assert f"!{source}" in (ROOT / ".dockerignore").read_text().splitlines()
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, folder / target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            (folder / target).mkdir(exist_ok=True)
            shutil.copy(ROOT / source, folder / target)
