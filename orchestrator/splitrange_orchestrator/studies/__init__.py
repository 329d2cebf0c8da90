"""Named experiments, as sweeps. A file's first line describes it, and its `small` table makes NAME-small."""

from pathlib import Path

import tomli_w

from splitrange.settings.loading import Values, read_tables

_SMALL = "-small"
_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
STUDIES = [name + size for name in _FILES for size in ("", _SMALL)]


def describe_study(name: str) -> str:
    line = _FILES[name.removesuffix(_SMALL)].read_text("utf-8").splitlines()[0].removeprefix("# ")
    return f"{line[:-1]}, for two cores." if name.endswith(_SMALL) else line


def read_study(name: str) -> Values:
    tables = read_tables(_FILES[name.removesuffix(_SMALL)])
    small = tables.pop("small")
    return _merged(tables, small) if name.endswith(_SMALL) else tables


def study_as_toml(name: str) -> str:
    return f"# {describe_study(name)}\n\n{tomli_w.dumps(read_study(name))}"


def _merged(tables: Values, changes: Values) -> Values:
    return tables | {
        key: _merged(tables.get(key, {}), it) if isinstance(it, dict) else it for key, it in changes.items()
    }
