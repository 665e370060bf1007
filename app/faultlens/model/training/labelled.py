"""Reading a table's labels, and the labelled rows that a version keeps."""

from collections import Counter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from faultlens.arrays import Ints, require, require_indices
from faultlens.diagnosis.labels import faults_of, label_key, unify
from faultlens.errors import BadInputError, quote, quote_all
from faultlens.model.machine_settings import sheet_labels
from faultlens.model.named_rows import NamedRows
from faultlens.model.options import LabelOptions
from faultlens.model.report import Setting
from faultlens.tables.limits import MAX_LABELS, MAX_NAME_LENGTH
from faultlens.tables.table import Table


def read_labels(table: Table, options: LabelOptions, settings: tuple[Setting, ...]) -> list[str | None]:
    """Each row's label in one spelling; None for a fault-free row."""
    if table.find(options.label) is None and options.label == "label":
        if settings:
            return sheet_labels(table, settings)
        raise BadInputError(
            f"The table has no column 'label'; its columns are {quote_all(table.names)}. Name the label column "
            "with label=NAME, or the columns of machine settings with parameters=NAME."
        )
    texts, normal, faults = table.texts(options.label), label_key(options.normal), {}
    counts = Counter(texts)
    if len(counts) > MAX_LABELS:
        raise BadInputError(
            f"Column {quote(options.label)} has more than the limit of {MAX_LABELS:,} labels. Is it the label column?"
        )
    for text, rows in counts.items():
        try:
            if text is None or text.casefold() in ("nan", "null", "#n/a"):
                raise ValueError(f"is empty. Name the fault, or write {quote(options.normal)} for a good row")
            if len(text) > 4 * MAX_NAME_LENGTH:
                raise ValueError(f"is over the limit of {4 * MAX_NAME_LENGTH:,} characters")
            if label_key(text) != normal and faults_of(text):
                faults[text] = rows
        except ValueError as complaint:
            shown = "the label" if text is None else f"the label {quote(text)}"
            raise table.cell_error(texts.index(text), options.label, f"{shown} {complaint}.") from None
    spelling = unify(faults)
    return [spelling.get(text or "") for text in texts]


class Upload(Struct, frozen=True):
    """The fault rows of one `train` call, in time order. All usable columns are kept, for a refit."""

    rows: NamedRows
    labels: tuple[str, ...]
    runs: Ints  # a change of label starts a new one too
    normal: NamedRows  # the variables' mean and sd at the time, to notice a process that has since moved
    recipe: str | None = None
    alarm: str | None = None  # names the alarm, if the rows were recorded during one

    def __post_init__(self) -> None:
        count = len(self.rows.values)
        require(count == len(self.labels) and all(map(faults_of, set(self.labels))), "labelled rows")
        require_indices(self.runs, count, below=2**31)
        require(len(self.normal.values) == 2, "labelled rows")

    def take(self, rows: list[int]) -> "Upload":
        return replace(
            self, rows=self.rows.take(rows), labels=tuple(self.labels[row] for row in rows), runs=self.runs[rows]
        )


def add_upload(uploads: tuple[Upload, ...], new: Upload, variables: tuple[str, ...]) -> tuple[Upload, ...]:
    """Add the rows that are not yet stored. Equal rows within one upload are separate measurements."""

    def fingerprints(upload: Upload) -> list[tuple[str, bytes]]:
        # Single precision, so that the same sheet saved in another format is still the same.
        rows = np.nan_to_num(upload.rows.pick(variables), nan=-1e38).clip(-3e38, 3e38).astype(np.float32) + 0
        keys = {label: label_key(label) for label in set(upload.labels)}
        return [(keys[label], row.tobytes()) for label, row in zip(upload.labels, rows, strict=True)]

    stored = Counter(print_ for upload in uploads for print_ in fingerprints(upload))
    fresh = []
    for row, fingerprint in enumerate(fingerprints(new)):
        stored[fingerprint] -= 1
        if stored[fingerprint] < 0:
            fresh.append(row)
    return (*uploads, new.take(fresh)) if fresh else uploads
