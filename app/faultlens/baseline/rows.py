"""Turning measurements into the rows that charts read.

A `Sample` holds the measurements as they came. `make_rows` turns it into `Rows`, which have one line for each
verdict: a single row or the mean of a subgroup, standardised against the baseline.
"""

from typing import NamedTuple

import numpy as np

from faultlens.arrays import Bools, Floats, Ints, kernel
from faultlens.baseline.baseline import Baseline

_MOST_MISSING = 0.5  # a row that lacks more than this share of the free variables says too little to score

MISSING_LEVEL = -1  # the code of a missing level; a new level has the code after its category's last


class Sample(NamedTuple):
    """Measurements, in time order within each run and with the rows of a subgroup next to each other."""

    values: Floats  # (rows, variables), NaN where missing
    levels: Ints  # (rows, categories)
    runs: Ints  # (rows,): each row's run, numbered from 0, which is also its line in a memory array
    sizes: Ints | None = None  # (subgroups,): the number of rows in each; None for single rows

    @classmethod
    def of(cls, values: Floats, sizes: Ints | None = None) -> "Sample":
        """Make a sample of one run that has numbers and no categories."""
        return cls(values, np.empty((len(values), 0), np.int64), np.zeros(len(values), np.int64), sizes)

    def take(self, units: Ints) -> "Sample":
        """Select rows, or subgroups if the sample has them. `units` must ascend."""
        if self.sizes is None:
            return Sample(self.values[units], self.levels[units], self.runs[units])
        rows = np.repeat(np.isin(np.arange(len(self.sizes)), units), self.sizes)
        return Sample(self.values[rows], self.levels[rows], self.runs[rows], self.sizes[units])


class Subgroups(NamedTuple):
    """The single rows behind subgroup means, for the charts that watch the spread within a subgroup."""

    sizes: Ints  # (subgroups,): the number of usable rows in each
    values: Floats  # (usable rows, variables), as measured
    residuals: Floats  # (usable rows, free): deviations from the subgroup's mean, with gaps filled


class Rows(NamedTuple):
    """What the charts read, with one line for each verdict."""

    baseline: Baseline
    values: Floats  # (rows, variables), as measured; for subgroups, their means
    charted: Floats  # the same, except that a drifting variable has its change since the row before
    deviations: Floats  # the charted values in sd; for subgroups, in sd of their mean
    levels: Ints  # (rows, categories)
    runs: Ints  # (rows,)
    scorable: Bools  # (rows,): whether enough values are present for a verdict
    lone: Bools | None = None  # rows with nothing before them in their run; None unless the baseline is serial
    subgroups: Subgroups | None = None

    def take(self, rows: Ints) -> "Rows":
        """Select lines. For subgroups only the sizes follow the selection, and not the single rows."""
        groups = self.subgroups and self.subgroups._replace(sizes=self.subgroups.sizes[rows])
        lone = None if self.lone is None else self.lone[rows]
        arrays = self.values[rows], self.charted[rows], self.deviations[rows], self.levels[rows], self.runs[rows]
        return Rows(self.baseline, *arrays, self.scorable[rows], lone, groups)

    def against(self, baseline: Baseline) -> "Rows":
        """Standardise the same single rows against another baseline."""
        return self._replace(baseline=baseline, deviations=baseline.deviations(self.charted))

    def completed(self) -> Floats:
        """Return the (rows, free) deviations with their gaps filled. Do not write to the result."""
        return self.baseline.completed(self.deviations)


@kernel
def _scorable(values: Floats, deviations: Floats, free: int) -> Bools:
    """Mark the rows that have enough of the free variables, and at least one that can be charted."""
    enough = np.empty(len(values), np.bool_)
    for row in range(len(values)):
        gaps = uncharted = 0
        for column in range(free):
            gaps += np.isnan(values[row, column])
            uncharted += np.isnan(deviations[row, column])
        enough[row] = gaps <= _MOST_MISSING * free and uncharted < free
    return enough


@kernel
def follow_runs(values: Floats, runs: Ints, drifting: Ints, memory: Floats) -> tuple[Floats, Bools]:
    """Return the values with the `drifting` columns differenced, and which rows begin a run.

    `memory` is (runs, 1 + drifting) and is updated in place. A run's first row has no change, so it gets NaN.
    """
    charted, lone = values.copy(), np.empty(len(values), np.bool_)
    for row, run in enumerate(runs):
        lone[row], memory[run, 0] = memory[run, 0] == 0, 1
        for slot, column in enumerate(drifting):
            charted[row, column] = np.nan if lone[row] else values[row, column] - memory[run, 1 + slot]
            memory[run, 1 + slot] = values[row, column]
    return charted, lone


def group_sums(values: Floats, sizes: Ints) -> Floats:
    """Sum consecutive groups of rows with the given sizes. An empty group sums to 0."""
    sums = np.zeros((len(sizes), *values.shape[1:]))
    if len(values):
        sums[sizes > 0] = np.add.reduceat(values, (np.cumsum(sizes) - sizes)[sizes > 0])
    return sums


def group_means(values: Floats, sizes: Ints) -> Floats:
    """Average consecutive groups of rows over the values present. A group with none gives NaN."""
    counts = group_sums((~np.isnan(values)).astype(np.float64), sizes)
    return group_sums(np.nan_to_num(values), sizes) / np.where(counts > 0, counts, np.nan)


def _subgroup_rows(baseline: Baseline, sample: Sample, given: Ints) -> Rows:
    """Make one line for each subgroup, whose deviation is √n times the mean of its n usable rows."""
    deviations, free = baseline.deviations(sample.values), baseline.free
    usable = _scorable(sample.values, deviations, free)
    sizes = group_sums(usable.astype(np.float64), given).astype(np.int64)
    values, deviations = sample.values[usable], deviations[usable]
    filled, means = baseline.completed(deviations), group_means(values, sizes)
    centers = group_means(filled, sizes)
    # A break in any one row breaks the subgroup.
    scaled = np.concatenate([centers * np.sqrt(sizes)[:, None], np.zeros((len(sizes), baseline.size - free))], axis=1)
    rows, columns = np.nonzero(np.abs(deviations[:, free:]) > 0)
    scaled[np.repeat(np.arange(len(sizes)), sizes)[rows], free + columns] = deviations[rows, free + columns]
    scaled[np.isnan(means)] = np.nan
    firsts, subgroups = np.cumsum(given) - given, Subgroups(sizes, values, filled - np.repeat(centers, sizes, axis=0))
    scorable = _scorable(means, scaled, free) & (sizes > 1)
    return Rows(baseline, means, means, scaled, sample.levels[firsts], sample.runs[firsts], scorable, None, subgroups)


def make_rows(baseline: Baseline, sample: Sample, memory: Floats | None = None) -> Rows:
    """Standardise a sample against a baseline, giving one line for each row or subgroup.

    `memory` is (runs, baseline.memory_size) and is updated in place. Without it, every run begins here.
    """
    if sample.sizes is not None:
        return _subgroup_rows(baseline, sample, sample.sizes)
    charted, lone = sample.values, None
    if baseline.serial:
        memory = np.zeros((sample.runs.max() + 1, baseline.memory_size)) if memory is None else memory
        charted, lone = follow_runs(charted, sample.runs, np.array(baseline.drifting, np.int64), memory)
    deviations = baseline.deviations(charted)
    scorable = _scorable(sample.values, deviations, baseline.free)
    return Rows(baseline, sample.values, charted, deviations, sample.levels, sample.runs, scorable, lone)
