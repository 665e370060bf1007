"""A sensor that repeats one value through a whole subgroup, where Phase I says it should not."""

from typing import ClassVar, Self

import numpy as np

from faultlens.arrays import Floats, Ints, require_floats
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows, group_sums
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import STUCK, Contributions


def _repeats(rows: Rows) -> tuple[Floats, Floats]:
    """For each subgroup and free variable: how many rows repeat the one before, of how many that could."""
    assert rows.subgroups is not None
    sizes, values = rows.subgroups.sizes, rows.subgroups.values[:, : rows.baseline.free]
    steps = np.diff(values, axis=0, prepend=np.nan)
    steps[(np.cumsum(sizes) - sizes)[sizes > 0]] = np.nan
    return group_sums(1.0 * (steps == 0), sizes), group_sums(1.0 * ~np.isnan(steps), sizes)


class Stuck(Chart, frozen=True, kw_only=True, tag="stuck"):
    """−log₁₀ of the chance of such a repeat, or 0. Its share of alpha is negligible."""

    name: ClassVar[str] = "stuck"
    purpose: ClassVar[str] = "for a sensor that repeats its value"
    for_rows: ClassVar[bool] = False
    for_subgroups: ClassVar[bool] = True

    repeat_shares: Floats  # coarse gauges repeat by themselves
    stuck_shares: Floats  # of Phase-I subgroups

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        repeats, chances = _repeats(rows)
        # Repeats gather on the commonest values, so a long one is likelier than the plain share implies.
        shares = np.minimum(1.3 * (repeats.sum(axis=0) + 0.5) / (chances.sum(axis=0) + 1), 1)
        return cls(
            limit=float(-np.log10(0.05 * phase1.options.alpha)),
            basis="How often each variable repeated its value within a Phase-I subgroup",
            repeat_shares=shares,
            stuck_shares=((repeats == chances) & (chances > 0)).mean(axis=0),
        )

    def check(self, baseline: Baseline) -> None:
        require_floats(self.repeat_shares, baseline.free, positive=True)
        require_floats(self.stuck_shares, baseline.free)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        repeats, chances = _repeats(rows)
        chance = np.maximum(np.maximum(self.repeat_shares**chances, self.stuck_shares), 1e-300)
        parts = np.where(repeats == chances, 0 - np.log10(chance), 0)
        return Reading(parts.max(axis=1), self.limits_for(rows), parts)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        assert reading.parts is not None
        parts = reading.parts[picked]
        contributions.add(parts > self.limit, 2 * np.log(10) * parts)
        contributions.marks[:, : parts.shape[1]][parts > self.limit] = STUCK
