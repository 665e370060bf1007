"""The largest moving average of RAM's d: a lasting change in one variable's level or spread."""

from typing import ClassVar, Self

import numpy as np
import scipy

from faultlens.arrays import Floats, Ints, require, require_floats
from faultlens.baseline.autocorrelation import autocorrelation, by_run
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import Contributions
from faultlens.charts.smoothing import smooth

SMOOTHING = 0.07
LARGEST_D = 25.0  # one wild row is for T² to report, and must not echo here
CEILING = 2.5  # times the limit's height above normal


class Ewma(Chart, frozen=True, kw_only=True, tag="ewma"):
    name: ClassVar[str] = "ewma"
    needs_folds: ClassVar[bool] = True
    options: ClassVar[tuple[str, ...]] = ("smoothing",)
    purpose: ClassVar[str] = "for small lasting changes"
    for_subgroups: ClassVar[bool] = True

    smoothing: float
    z_scales: Floats
    variances: Floats  # of each variable's average in control, if its z is AR(1)

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        weight, (z, runs) = phase1.options.smoothing or SMOOTHING, by_run(rows.baseline.z(rows.completed()), rows.runs)
        echo = autocorrelation(z.clip(-4, 4), runs, 1).clip(-0.97, 0.97) ** 2
        own = weight / (2 - weight) * (1 + echo * (1 - weight)) / (1 - echo * (1 - weight))
        from_phase1 = 3 * (1 + echo) / (1 - echo) / len(rows.runs)
        return cls(smoothing=weight, z_scales=phase1.z_scales, variances=2 * (own + from_phase1))

    def with_limit(self, limit: float, alpha: float, basis: str) -> Self:
        """A short Phase I holds few of the excursions that its autocorrelation implies, so those set a floor."""

        def excess(point: float) -> float:
            return float(scipy.special.gammaincc(1 / self.variances, point / self.variances).sum() - alpha)

        floor = min(scipy.optimize.brentq(excess, 0, 1e4), 0.8 * LARGEST_D)
        if floor > limit:
            limit, basis = floor, "gamma tail at each variable's autocorrelation, which is above Phase I's own"
        return super().with_limit(max(limit, 1.1), alpha, f"Smoothing {self.smoothing:g}; {basis}")

    @property
    def memory_size(self) -> int:
        return len(self.z_scales)

    def check(self, baseline: Baseline) -> None:
        require(0 < self.smoothing <= 1, "smoothing")
        require_floats(self.z_scales, baseline.free, positive=True)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        z = rows.baseline.z(rows.completed()) / self.z_scales
        ceiling = CEILING * (self.limit - 1) if self.basis else np.inf
        parts = 1 + smooth(np.minimum(z * z, LARGEST_D) - 1, rows.runs, rows.scorable, self.smoothing, ceiling, memory)
        limits = self.limits_for(rows)
        if rows.lone is not None:
            # A lone row is T²'s alone, with all of alpha.
            limits[rows.lone] = max(self.limit, 1 + self.smoothing * LARGEST_D) if self.basis else 1
        return Reading(parts.max(axis=1), limits, parts)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        assert reading.parts is not None
        parts = reading.parts[picked]
        contributions.add(parts > reading.limits[picked, None], parts)
