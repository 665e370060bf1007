"""The guard for what never varied in Phase I: constants, and exact relations between columns."""

from collections.abc import Collection
from typing import ClassVar, Self

import numpy as np

from faultlens.arrays import Floats, Ints, require_floats
from faultlens.baseline.baseline import BREAK_UNITS, Baseline
from faultlens.baseline.estimate import display_step
from faultlens.baseline.rows import Rows
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import Contributions


class Relations(Chart, frozen=True, kw_only=True, tag="relations"):
    """The largest break in units of its tolerance, or 0 while everything holds. It takes no share of alpha."""

    name: ClassVar[str] = "relations"
    purpose: ClassVar[str] = "for constants and exact relations"
    is_guard: ClassVar[bool] = True
    for_subgroups: ClassVar[bool] = True

    steps: Floats | None = None  # (tied,): the display step of each, for those that are constants

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        steps = np.array([display_step(mean) for mean in rows.baseline.mean[rows.baseline.free :]])
        return cls(steps=steps, basis="Exact in all of Phase I, so any change beyond rounding signals")

    @classmethod
    def as_guard(cls, phase1: PhaseOne, chosen: Collection[type[Chart]]) -> Self | None:
        baseline = phase1.rows.baseline
        return cls.prepare(phase1.rows, phase1) if baseline.free < baseline.size else None

    def check(self, baseline: Baseline) -> None:
        if self.steps is not None:
            require_floats(self.steps, baseline.size - baseline.free, positive=True)

    def noticeable(self, baseline: Baseline) -> Floats:
        return np.concatenate([np.full(baseline.free, np.inf), BREAK_UNITS * baseline.scale[baseline.free :]])

    def score(self, rows: Rows, memory: Floats) -> Reading:
        breaks = np.abs(rows.deviations[:, rows.baseline.free :])
        return Reading(np.fmax.reduce(breaks, axis=1, initial=0) / BREAK_UNITS, np.full(len(breaks), self.limit))

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        """Flag each broken variable and the members of its relation, with the values that would restore it."""
        baseline, free = rows.baseline, rows.baseline.free
        values, breaks = rows.values[picked], rows.deviations[picked, free:]
        residuals = breaks * baseline.scale[free:]
        contributions.expected[:, free : baseline.size] = values[:, free:] - residuals
        if self.steps is not None:
            # A constant has no sd, so its d is measured against the rounding of its display: step² / 12.
            # It starts from T²'s limit, since any move is a signal.
            constants = np.flatnonzero(~baseline.relations.any(axis=1))
            moves = (residuals[:, constants] / self.steps[constants]).clip(-1e100, 1e100)
            contributions.d[:, free + constants] = 12 * moves**2 + baseline.limits[-1] * (moves != 0)
        moved_by_t2 = contributions.flagged[:, :free].copy()
        contributions.flagged[:, free : baseline.size] = broken = np.abs(breaks) > 0
        for tied in np.flatnonzero(broken.any(axis=0) & baseline.relations.any(axis=1)):
            # Any member of the relation may be the one that moved, unless T² has singled one out.
            members = np.flatnonzero(baseline.relations[tied])
            singled_out = moved_by_t2[:, members].any(axis=1)
            for member in members:
                at = broken[:, tied] & (moved_by_t2[:, member] | ~singled_out)
                slope = baseline.relations[tied, member] / baseline.scale[member]
                contributions.d[at, member] = np.maximum(contributions.d[at, member], breaks[at, tied] ** 2)
                contributions.expected[at, member] = values[at, member] + residuals[at, tied] / slope
                contributions.flagged[at, member] = True
