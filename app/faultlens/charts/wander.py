"""The guard that gives each variable bounds of its own, so that no other variable's wildness can hide it.

A bound lies past the variable's Phase-I range by as much as its own tail and its wander call for, and never by
FARTHEST sd. So it also reports a drift that goes on. It is a heuristic of ours, and spends next to no alpha.
"""

from collections.abc import Collection
from typing import ClassVar, Self

import numpy as np

from faultlens.arrays import Floats, Ints, kernel, require_floats, require_indices
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows
from faultlens.charts.chart import FAR_ALPHA, Chart, PhaseOne, Reading
from faultlens.charts.contributions import Contributions
from faultlens.charts.t2 import HotellingT2
from faultlens.charts.tails import upper_point

FARTHEST = 8.0  # in sd past the range, so that a value 10 sd past it is never in control
_CENTRAL_95 = 3.92  # sd between the 2.5% and 97.5% points of a normal distribution
_MOST_ROWS = 100_000  # a work budget for the quantiles


class Wander(Chart, frozen=True, kw_only=True, tag="wander"):
    """The largest distance of a variable from the middle of its bounds, in units of `ranges`."""

    name: ClassVar[str] = "wander"
    purpose: ClassVar[str] = "for a variable far from where it was"
    is_guard: ClassVar[bool] = True
    for_subgroups: ClassVar[bool] = True

    middles: Floats  # (watched,)
    ranges: Floats  # (watched,)
    columns: Ints | None = None  # those watched; by default the drifting ones, as they were measured

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        values = rows.single()[:, : rows.baseline.free]
        low, high, some = np.fmin.reduce(values), np.fmax.reduce(values), values[:: 1 + len(values) // _MOST_ROWS]
        sd, central = (
            np.nanstd(some, axis=0),
            np.ptp(np.nanquantile(some, [0.025, 0.975], axis=0), axis=0) / _CENTRAL_95,
        )
        farthest = FARTHEST * np.minimum(sd, np.where(central > 0, central, sd))
        room = 0 if phase1.room is None else 3 * np.sqrt(phase1.room.total) * sd

        def bound(points: Floats, largest: Floats) -> Floats:
            """It is measured from the second largest value, so that one glitch in Phase I does not carry it far."""
            columns = [np.sort(column[~np.isnan(column)]) for column in points.T]
            second = np.array([column[-2:][0] for column in columns])
            tail = np.array([upper_point(column, FAR_ALPHA, serial=True) for column in columns]) - second
            reach = farthest if phase1.textbook else np.minimum(np.maximum(tail, 2 * sd + room), farthest)
            return np.asarray(np.maximum(second + reach, largest + np.minimum(sd, farthest)))

        low, high = -bound(-some, -low), bound(some, high)
        basis = f"Each variable's Phase-I range, widened by its own tail and wander, to at most {FARTHEST:g} sd"
        ranges = np.maximum((high - low) / 2, 1e-100)
        return cls(basis=basis, middles=(low + high) / 2, ranges=ranges, columns=np.arange(len(low)))

    @classmethod
    def as_guard(cls, phase1: PhaseOne, chosen: Collection[type[Chart]]) -> Self | None:
        if not phase1.options.is_automatic:
            return None
        baseline = phase1.rows.baseline
        # One value d sd out gives a T² of at least d², or d²/n in a subgroup of n, so a low limit needs no guard.
        if (
            phase1.textbook
            and HotellingT2 in chosen
            and baseline.limits[-1] * max(baseline.group_size, 1) < FARTHEST**2
        ):
            return None
        return cls.prepare(phase1.rows, phase1)

    def _watched(self, baseline: Baseline) -> Ints:
        return np.array(baseline.drifting, np.int64) if self.columns is None else self.columns

    def check(self, baseline: Baseline) -> None:
        require_indices(watched := self._watched(baseline), len(watched), below=baseline.size)
        require_floats(self.middles, len(watched))
        require_floats(self.ranges, len(watched), positive=True)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        values = rows.values if self.columns is None else rows.single()
        sizes = np.ones(len(values), np.int64) if rows.subgroups is None else rows.subgroups.sizes
        largest, parts = _distances(values, sizes, self._watched(rows.baseline), self.middles, self.ranges)
        return Reading(largest, np.full(len(largest), self.limit), parts)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        assert reading.parts is not None
        if not (beyond := reading.parts[picked] > self.limit).any():
            return
        lines, slots = beyond.nonzero()
        columns = self._watched(rows.baseline)[slots]
        contributions.flagged[lines, columns] = True
        if self.columns is None:  # RAM saw only their changes. A range is about five sd.
            sizes = (5 * reading.parts[picked[lines], slots]) ** 2
            contributions.d[lines, columns] = np.fmax(contributions.d[lines, columns], sizes)
            contributions.expected[lines, columns] = self.middles[slots]


@kernel
def _distances(values: Floats, sizes: Ints, columns: Ints, middles: Floats, ranges: Floats) -> tuple[Floats, Floats]:
    """Return each unit's largest distance, and the largest of each column among the unit's rows."""
    largest, parts, row = np.zeros(len(sizes)), np.zeros((len(sizes), len(columns))), 0
    for unit, size in enumerate(sizes):
        for _ in range(size):
            for slot, column in enumerate(columns):
                distance = abs(values[row, column] - middles[slot]) / ranges[slot]
                if distance > parts[unit, slot]:
                    parts[unit, slot] = min(distance, 1e100)
                    largest[unit] = max(largest[unit], parts[unit, slot])
            row += 1
    return largest, parts
