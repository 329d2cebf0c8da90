"""The named experiments that come with splitrange. A preset's first line describes it."""

from pathlib import Path

PRESETS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"), key=lambda path: path.stem)}


def describe(name: str) -> str:
    return PRESETS[name].read_text("utf-8").splitlines()[0].removeprefix("# ")
