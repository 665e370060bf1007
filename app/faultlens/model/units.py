"""From rows to units. A unit is what gets one verdict: a single row, or a subgroup of rows."""

from collections.abc import Sequence
from itertools import groupby
from operator import eq
from typing import NamedTuple

import numpy as np

from faultlens.arrays import Ints
from faultlens.baseline.rows import Sample

# A file is sorted by something else if few rows repeat the name before them, and yet the names recur.
_SCATTERED_REPEAT_SHARE, _SCATTERED_ROWS_A_NAME = 0.25, 2


class Units(NamedTuple):
    """`members` and `first_rows` are places among the rows given. They are None where each row is a unit."""

    sample: Sample
    members: Ints | None  # the rows in the sample's order
    first_rows: Ints | None  # of each unit


def split_run(rows: list[int], names: Sequence[str | None] | None, size: int | None) -> list[list[int]]:
    """Divide one run's rows into subgroups by their `names`, or else by `size`."""
    if names is None:
        assert size is not None
        return [rows[start : start + size] for start in range(0, len(rows), size)]
    listed = [names[row] for row in rows]
    repeats, distinct = sum(map(eq, listed, listed[1:])), dict.fromkeys(listed)
    # A name that comes back, such as a shift's, starts a new subgroup, unless the file is sorted some other way.
    if repeats < _SCATTERED_REPEAT_SHARE * len(rows) and _SCATTERED_ROWS_A_NAME * len(distinct) <= len(rows):
        places = {name: place for place, name in enumerate(distinct)}
        rows = sorted(rows, key=lambda row: places[names[row]])
    return [list(members) for _, members in groupby(rows, names.__getitem__)]


def to_units(sample: Sample, names: Sequence[str | None] | None, size: int | None) -> Units:
    """Gather subgroups by `names` or `size`, in the order of their first rows. With neither, each row is a unit."""
    if names is None and not size:
        return Units(sample, None, None)
    by_run: dict[int, list[int]] = {}
    for row, run in enumerate(sample.runs.tolist()):
        by_run.setdefault(run, []).append(row)
    groups = sorted(group for rows in by_run.values() for group in split_run(rows, names, size))
    members = np.array([row for group in groups for row in group], np.int64)
    sizes, first_rows = np.array([(len(group), group[0]) for group in groups], np.int64).T.copy()
    return Units(sample.take(members)._replace(sizes=sizes), members, first_rows)
