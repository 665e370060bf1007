"""Gathering rows into subgroups."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import eq
from typing import NamedTuple

import numpy as np

from faultlens.arrays import Floats, Ints
from faultlens.charts.rows import Sample
from faultlens.model.state import OpenSubgroup


class Grouped(NamedTuple):
    sample: Sample
    firsts: Ints  # each subgroup's first row among those given; −1 if it began in an earlier call
    names: list[str | None]
    waiting: dict[int, OpenSubgroup]  # by run


def _split(rows: list[int], names: Sequence[str | None] | None, size: int | None) -> list[list[int]]:
    if names is None:
        assert size is not None
        return [rows[start : start + size] for start in range(0, len(rows), size)]
    own = [names[row] for row in rows]
    # A name that comes back, such as a shift's, starts a new subgroup, unless the file is sorted some other way.
    if 4 * sum(map(eq, own, own[1:])) < len(own) and 2 * len(set(own)) <= len(own):
        places = {name: place for place, name in enumerate(dict.fromkeys(own))}
        rows = sorted(rows, key=lambda row: places[names[row]])
    return [list(members) for _, members in groupby(rows, names.__getitem__)]


def gather(
    values: Floats,
    runs: Ints,
    names: Sequence[str | None] | None,
    size: int | None,
    earlier: Mapping[int, OpenSubgroup],
    more_to_come: bool,
) -> Grouped:
    """Subgroups by `names`, or else by `size`, in the order of their first rows.

    With `more_to_come`, each run's last subgroup waits unless it is known to be whole.
    """
    held = sum(len(group.values) for group in earlier.values())
    values = np.concatenate([*(group.values for group in earlier.values()), values])
    by_run: dict[int, list[int]] = {}
    for row, run in enumerate([run for run, group in earlier.items() for _ in group.values] + runs.tolist()):
        by_run.setdefault(run, []).append(row)
    if names is not None:
        names = [*(group.name for group in earlier.values() for _ in group.values), *names]

    groups, waiting = [], {}
    for run, rows in by_run.items():
        found = _split(rows, names, size)
        if more_to_come and (names is not None or len(found[-1]) != size):
            last = found.pop()
            waiting[run] = OpenSubgroup((names and names[last[0]]) or None, values[last])
        groups += [(members, run) for members in found]
    groups.sort()
    rows = [row for members, _ in groups for row in members]
    sizes = np.array([len(members) for members, _ in groups], np.int64)
    group_runs = np.repeat(np.array([run for _, run in groups], np.int64), sizes)
    firsts = np.array([max(members[0] - held, -1) for members, _ in groups], np.int64)
    sample = Sample(values[rows], np.empty((len(rows), 0), np.int64), group_runs, sizes)
    return Grouped(sample, firsts, [names[members[0]] if names else None for members, _ in groups], waiting)
