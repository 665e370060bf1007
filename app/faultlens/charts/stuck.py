"""The guard for a sensor that repeats one value through a whole subgroup, where Phase I says it should not.

If a variable repeats its last value with chance q, then k repeats in a row have chance qᵏ. The chance is never
taken as less than the share of Phase-I subgroups that were stuck. This rule is a heuristic of ours.
"""

from collections.abc import Collection
from typing import ClassVar, Self

import numpy as np

from faultlens.arrays import Floats, Ints, require_floats
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows, group_sums
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import STUCK, Contributions

_REPEAT_ALLOWANCE = 1.3  # repeats gather on the commonest values, so a long one is likelier than their share implies
_PRIOR_REPEATS = 0.5  # out of one extra chance, so that a variable that never repeated still has q > 0
_ALPHA_SHARE = 0.05  # a repeat signals if its chance is below this share of alpha, so the guard spends little


def _repeats(rows: Rows) -> tuple[Floats, Floats]:
    """Count the rows that repeat the one before, and the rows that could have, each as (subgroups, free)."""
    assert rows.subgroups is not None
    sizes, values = rows.subgroups.sizes, rows.subgroups.values[:, : rows.baseline.free]
    steps = np.diff(values, axis=0, prepend=np.nan)
    steps[(np.cumsum(sizes) - sizes)[sizes > 0]] = np.nan
    return group_sums(1.0 * (steps == 0), sizes), group_sums(1.0 * ~np.isnan(steps), sizes)


class Stuck(Chart, frozen=True, kw_only=True, tag="stuck"):
    """−log₁₀ of the chance of the least likely stuck variable, or 0 if none is stuck."""

    name: ClassVar[str] = "stuck"
    purpose: ClassVar[str] = "for a sensor that repeats its value"
    is_guard: ClassVar[bool] = True
    watches_sensors: ClassVar[bool] = True
    for_rows: ClassVar[bool] = False
    for_subgroups: ClassVar[bool] = True

    repeat_shares: Floats  # (free,): q, which is high for a coarse gauge
    stuck_shares: Floats  # (free,): the share of Phase-I subgroups in which the variable stood still

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        repeats, chances = _repeats(rows)
        shares = np.minimum(_REPEAT_ALLOWANCE * (repeats.sum(axis=0) + _PRIOR_REPEATS) / (chances.sum(axis=0) + 1), 1)
        return cls(
            limit=float(-np.log10(_ALPHA_SHARE * phase1.options.alpha)),
            basis="How often each variable repeated its value within a Phase-I subgroup",
            repeat_shares=shares,
            stuck_shares=((repeats == chances) & (chances > 0)).mean(axis=0),
        )

    @classmethod
    def as_guard(cls, phase1: PhaseOne, chosen: Collection[type[Chart]]) -> Self | None:
        return cls.prepare(phase1.rows, phase1) if phase1.rows.baseline.group_size else None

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
        # Twice the natural surprisal is on the scale of a χ² term.
        contributions.add(parts > self.limit, 2 * np.log(10) * parts)
        contributions.marks[:, : parts.shape[1]][parts > self.limit] = STUCK
