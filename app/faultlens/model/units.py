"""Gathering rows into subgroups."""

from collections.abc import Sequence
from itertools import groupby
from operator import eq
from typing import NamedTuple

import numpy as np

from faultlens.arrays import Floats, Ints
from faultlens.baseline.rows import Sample


class Grouped(NamedTuple):
    sample: Sample
    members: Ints  # the sample's rows among those given
    firsts: Ints  # each subgroup's first row among them
    names: list[str | None]


def split_run(rows: list[int], names: Sequence[str | None] | None, size: int | None) -> list[list[int]]:
    """One run's subgroups, by `names`, or else by `size`."""
    if names is None:
        assert size is not None
        return [rows[start : start + size] for start in range(0, len(rows), size)]
    own = [names[row] for row in rows]
    # A name that comes back, such as a shift's, starts a new subgroup, unless the file is sorted some other way.
    if 4 * sum(map(eq, own, own[1:])) < len(own) and 2 * len(set(own)) <= len(own):
        places = {name: place for place, name in enumerate(dict.fromkeys(own))}
        rows = sorted(rows, key=lambda row: places[names[row]])
    return [list(members) for _, members in groupby(rows, names.__getitem__)]


def gather(values: Floats, runs: Ints, names: Sequence[str | None] | None, size: int | None) -> Grouped:
    """Subgroups in the order of their first rows."""
    by_run: dict[int, list[int]] = {}
    for row, run in enumerate(runs.tolist()):
        by_run.setdefault(run, []).append(row)
    groups = sorted(group for rows in by_run.values() for group in split_run(rows, names, size))
    members = np.array([row for group in groups for row in group], np.int64)
    sizes, firsts = np.array([(len(group), group[0]) for group in groups], np.int64).T.copy()
    sample = Sample(values[members], np.empty((len(members), 0), np.int64), runs[members], sizes)
    return Grouped(sample, members, firsts, [names[group[0]] if names else None for group in groups])
