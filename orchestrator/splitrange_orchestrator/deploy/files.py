"""Turning values into YAML, and a deployment's files into a folder."""

import re
from pathlib import Path
from typing import Any

import yaml

Files = dict[str, str]
Document = dict[str, Any]

SECRETS = "secrets.yaml"
_HEADER = "# Written by `splitrange deploy`.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Go's parser reads y, n and 1e3 as a switch or a number, where Python's would leave them bare.
        style = "|" if "\n" in text else "'" if re.fullmatch(r"[yYnN]|[-+]?[.0-9].*", text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def to_yaml(*documents: Document) -> str:
    return _HEADER + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def write_files(files: Files, folder: Path) -> None:
    """Containers run as other users, so all but the secrets can be read by anyone, whatever the umask."""
    for name, text in files.items():
        path = folder / name
        for parent in reversed(Path(name).parents):
            (folder / parent).mkdir(parents=True, exist_ok=True)
            if parent.name:
                (folder / parent).chmod(0o755)
        path.touch(0o600)
        path.write_text(text, "utf-8")
        if path.name != SECRETS:
            path.chmod(0o644)
