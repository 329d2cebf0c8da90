"""Reading a text file as editors, spreadsheets and PowerShell save it."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

# Among all encodings, a few accents fit too many: lésion would come out in some other alphabet.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    readings = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    if not readings:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    # Not the library's `best`, which can prefer Windows-1252 for a short list in UTF-8.
    return str(min(readings, key=lambda it: it.encoding == "cp1252"))
