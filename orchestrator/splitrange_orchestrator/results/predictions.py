"""`predictions.csv`: what each model makes of each test image."""

import csv
import io
import re

from splitrange.data.dataset import Dataset
from splitrange.data.images.listing import tidy
from splitrange.scoring.scores import Labels


def predictions_csv(source: Dataset, columns: dict[str, Labels | None]) -> bytes:
    """Images that are no files go by their row in the source's array."""
    test = source.test
    rows = range(len(test)) if test.rows is None else test.rows.tolist()
    labels = {name: it for name, it in ({"label": test.labels} | columns).items() if it is not None}
    classes = [as_text(name) for name in source.classes]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["image", *labels])
    for place, row in enumerate(rows):
        image = as_text(tidy(source.files[row])) if source.files else row
        writer.writerow([image, *(classes[it[place]] for it in labels.values())])
    return text.getvalue().encode()


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    return f"'{cell}" if re.match(r"[=+\-@\t\r]", cell) and not re.fullmatch(r"-[0-9]+", cell) else cell
