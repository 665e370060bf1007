"""The cumulative sums from which a stream's alarms learn of a lasting shift that single verdicts do not show.

This is Page's (1954) CUSUM, S ← max(0, S + z − k), upwards and downwards, on each variable's RAM term z and on the
leading principal component, along which many variables shift together. With k = 1/2, S is the log likelihood ratio of
a shift of one sd, and chance takes one sum past h about once in 6.4·eʰ rows (Siegmund, 1985). It is for independent
rows only, and never changes a verdict.
"""

from typing import Self

import numpy as np
from msgspec import Struct

from faultlens.arrays import Bools, Floats, Ints, kernel, require, require_floats
from faultlens.baseline.autocorrelation import ENOUGH_ROWS, excess_variance
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows
from faultlens.baseline.run_levels import LEARNING_ROWS
from faultlens.charts.chart import FALSE_ALARM_RATE

_LARGEST_TERM = 3.0  # in sd; a wild row is evidence of its own, and not of a lasting shift
_ROWS_PER_PASSAGE = 6.4
_SHARE = 0.5  # of a stream's chance alarms; signals open the others
_PATIENCE = 40
_USUAL_THRESHOLD = 11.0  # an error e in the mean makes chance alarms exp(2h²e²) times as common, unless k grows by h·e²


class Cusum(Struct, frozen=True):
    directions: Floats  # (free, series): maps deviations to series with an sd of 1
    centers: Floats  # (series,): the mean of the clipped terms, which skewness moves
    scales: Floats  # (series,): the long-run sd of those terms
    slacks: Floats  # (series,): k

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        baseline, usable = rows.baseline, np.flatnonzero(rows.scorable)[-ENOUGH_ROWS:]
        points, free = baseline.completed(rows.deviations[usable]), baseline.free
        eigenvalues, vectors = np.linalg.eigh(baseline.correlation)
        leading = vectors[:, -1:] * np.sign(vectors[:, -1].sum() + 1e-9) / np.sqrt(eigenvalues[-1])
        directions = np.concatenate([baseline.z(np.eye(free)), leading[:, : free - 1]], axis=1)
        errors = np.full(directions.shape[1], 2 / len(usable))  # of the mean, and as much again for the sd
        if (levels := baseline.run_levels) and levels.coordinates:
            # Each run's level errs too. Wear moves a machine the way that machines differ, so that way is watched.
            learned = np.zeros((levels.gains.shape[1], baseline.size))
            learned[:, levels.columns] = levels.coordinates.back
            learned = learned[:, :free] / baseline.scale[:free]
            pull = baseline.precision @ learned[-1]
            directions = np.column_stack([directions, pull / np.sqrt(pull @ learned[-1])])
            doubts = 1 / levels.weights[-1] ** 2 - 1
            errors = errors[0] + np.minimum(doubts @ (learned @ directions) ** 2, 1 / LEARNING_ROWS)
        # Subgroup means may vary more than their rows explain.
        directions /= (
            np.maximum(np.median(np.abs(points @ directions), axis=0) / 0.6745, 1) if baseline.group_size else 1
        )
        terms = (points @ directions).clip(-_LARGEST_TERM, _LARGEST_TERM)
        # New rows fit the estimate worse than Phase I's own do.
        misfit = baseline.freedom / max(baseline.freedom - free + 1, 1)
        scales = misfit * np.sqrt(np.maximum(terms.var(axis=0), 1) * excess_variance(terms, rows.runs[usable]))
        return cls(np.ascontiguousarray(directions), terms.mean(axis=0), scales, 0.5 + _USUAL_THRESHOLD * errors)

    @property
    def memory_size(self) -> int:
        """For each series and direction: its sum, the highest that it has been, and where it last left 0."""
        return 6 * len(self.slacks)

    def check(self, baseline: Baseline) -> None:
        require(len(self.slacks), "sums")
        require_floats(self.directions, baseline.free, len(self.slacks))
        require_floats(self.centers, len(self.slacks))
        for positive in (self.scales, self.slacks):
            require_floats(positive, len(self.slacks), positive=True)

    def threshold(self, chance: float) -> float:
        """Return the h that spends its share of a stream's rate of chance alarms."""
        return float(max(np.log(2 * len(self.slacks) / _ROWS_PER_PASSAGE / (_SHARE * chance)), 3))

    def noticeable(self, baseline: Baseline) -> Floats:
        """Return the shift in each free variable that passes the threshold within _PATIENCE rows, nine times in ten."""
        rows = _PATIENCE
        needed = (self.slacks + (self.threshold(FALSE_ALARM_RATE) + 1.28 * np.sqrt(rows)) / rows) * self.scales
        per_sd = (np.abs(self.directions) / needed).max(axis=1) * np.sqrt(max(baseline.group_size, 1))
        return np.asarray(baseline.scale[: baseline.free] / per_sd)

    def gather(
        self, rows: Rows, used: Bools, signals: Bools, sequences: Ints, chance: float, memory: Floats
    ) -> tuple[Ints, Bools]:
        """Return where the shift began that each row adds new evidence for, or −1, and whether any is still in sight.

        `sequences` number the rows, and `memory` is (runs, memory_size).
        """
        arguments = self.centers, self.scales, self.slacks, self.threshold(chance)
        return _gather(rows.completed() @ self.directions, rows.runs, used, signals, sequences, *arguments, memory)


@kernel
def _gather(
    series: Floats,
    runs: Ints,
    used: Bools,
    signals: Bools,
    sequences: Ints,
    centers: Floats,
    scales: Floats,
    slacks: Floats,
    threshold: float,
    memory: Floats,
) -> tuple[Ints, Bools]:
    starts, in_sight = np.full(len(series), -1), np.zeros(len(series), np.bool_)
    for row, run in enumerate(runs):
        leading = threshold
        for at in range(2 * len(slacks) if used[row] else 0):
            j, total, peak = at // 2, memory[run, 3 * at], memory[run, 3 * at + 1]
            term = (min(max(series[row, j], -_LARGEST_TERM), _LARGEST_TERM) - centers[j]) / scales[j]
            if total == 0:
                peak, memory[run, 3 * at + 2] = 0.0, sequences[row]
            # The ceilings let the sum fall soon after a fault. A fault that signals needs no help from it.
            ceiling = max(total, threshold / 2) if signals[row] else 2 * threshold
            total = min(max(total + (term if at % 2 else -term) - slacks[j], 0.0), ceiling)
            if total >= peak and total > leading:
                leading, starts[row] = total, int(memory[run, 3 * at + 2])
            in_sight[row] |= peak > threshold and total > threshold / 2
            memory[run, 3 * at], memory[run, 3 * at + 1] = total, max(total, peak)
    return starts, in_sight
