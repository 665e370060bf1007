"""A table's fault rows, as a model keeps them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from faultlens.diagnosis.labels import label_key
from faultlens.model.binding import RoleCells, number_runs, time_order
from faultlens.model.fitting.columns import numeric_columns
from faultlens.model.kept_rows import NamedRows, Upload
from faultlens.model.partition import Partition
from faultlens.model.training.examples import normal_level
from faultlens.names import key
from faultlens.tables.roles import column_kind
from faultlens.tables.table import Table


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


def upload_of(
    partition: Partition, table: Table, labels: Sequence[str | None], cells: RoleCells, unwanted: Sequence[str] = ()
) -> Upload:
    """The rows that have a label. Every usable column but the `unwanted` is kept."""
    binding = partition.binding
    numbers, text_columns = binding.inputs
    monitored = dict(zip(numbers, table.numbers(numbers).T, strict=True))
    order = time_order(cells.times).tolist() if cells.times else range(table.height)
    faulty = [row for row in order if labels[row] is not None]

    taken = set(map(key, (*numbers, *text_columns, *unwanted)))
    others = [name for name in table.names if key(name) not in taken and table.names.count(name) == 1]
    wanted = [
        *text_columns,
        *(name for name in others if column_kind(table, name) == "category"),
    ]
    texts = {name: tuple(table.texts(name)) for name in wanted}
    if binding.roles.subgroup and cells.subgroups:
        texts[binding.roles.subgroup] = tuple(cells.subgroups)
    rows = NamedRows.of(monitored | numeric_columns(table, others), texts).take(faulty)
    run_names = cells.runs or [None] * table.height
    runs = number_runs([f"{run_names[row]}\0{labels[row]}" for row in faulty], len(faulty))[1]
    return Upload(rows, tuple(labels[row] or "" for row in faulty), runs, normal_level(partition))
