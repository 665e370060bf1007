"""A wide guard on the level of drifting variables, which the other charts see only as changes.

Its limit is a heuristic of ours, and does not depend on alpha.
"""

from collections.abc import Collection
from typing import ClassVar, Self

import numpy as np

from faultlens.arrays import Floats, Ints, require_floats
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import Contributions

RANGES = 8.0  # the limit; a drift may go on, so the guard is for a level that no drift explains
_RANGE_QUANTILES = (0.005, 0.995)  # the ends of the range, set in a little so that a glitch does not stretch it
_SD_PER_RANGE = 5  # such a range is about five sd, which puts a distance on the scale of d


class Wander(Chart, frozen=True, kw_only=True, tag="wander"):
    """The distance from the middle of Phase I, in Phase-I ranges. It takes no share of alpha."""

    name: ClassVar[str] = "wander"
    purpose: ClassVar[str] = "for a drifting variable far from where it was"
    is_guard: ClassVar[bool] = True

    middles: Floats  # (drifting,)
    ranges: Floats  # (drifting,)

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        low, high = np.nanquantile(rows.values[:, rows.baseline.drifting], _RANGE_QUANTILES, axis=0)
        basis = f"{RANGES:g} times each drifting variable's range in Phase I"
        return cls(limit=RANGES, basis=basis, middles=(low + high) / 2, ranges=np.maximum(high - low, 1e-100))

    @classmethod
    def as_guard(cls, phase1: PhaseOne, chosen: Collection[type[Chart]]) -> Self | None:
        return cls.prepare(phase1.rows, phase1) if phase1.rows.baseline.drifting else None

    def check(self, baseline: Baseline) -> None:
        require_floats(self.middles, len(baseline.drifting))
        require_floats(self.ranges, len(baseline.drifting), positive=True)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        parts = np.minimum(np.abs(rows.values[:, rows.baseline.drifting] - self.middles) / self.ranges, 1e100)
        return Reading(np.fmax.reduce(parts, axis=1, initial=0), self.limits_for(rows), parts)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        assert reading.parts is not None
        for slot, column in enumerate(rows.baseline.drifting):
            far = reading.parts[picked, slot] > self.limit
            contributions.d[far, column] = np.fmax(
                contributions.d[far, column], (_SD_PER_RANGE * reading.parts[picked[far], slot]) ** 2
            )
            contributions.expected[far, column], contributions.flagged[far, column] = self.middles[slot], True
