"""The largest moving average of the variables' scale scores: a small rise in one variable's spread.

If variable j is stretched, the log likelihood of a row first rises in proportion to uⱼ(Pu)ⱼ − 1.
That score is the most powerful test of a small stretch, and it needs no more rows than variables.
"""

from typing import ClassVar, Self

import numpy as np
import scipy

from faultlens.arrays import Floats, Ints, require, require_floats
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows, group_sums
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import WIDER, Contributions
from faultlens.charts.smoothing import smooth

SUBGROUP_SMOOTHING, ROW_SMOOTHING = 0.1, 0.05
HEAVY_TAILS = 30.0  # degrees of freedom
CEILING = 2.5  # times the limit


def _points(rows: Rows) -> Floats:
    return rows.completed() if rows.subgroups is None else rows.subgroups.residuals


def tail_freedom(rows: Rows) -> float:
    """The Student-t that has the rows' kurtosis; very large for normal rows."""
    lengths, width = ((_points(rows) @ rows.baseline.whitening.T) ** 2).sum(axis=1), rows.baseline.free
    excess = (lengths**2).mean() / lengths.mean() ** 2 * width / (width + 2) - 1
    return float(4 + 2 / max(excess, 1e-4))


def scale_scores(rows: Rows, tails: float | None = None) -> Floats:
    """(rows, free variables), with mean 0 and variance 1 in control. A subgroup's mean plays no part.

    With `tails`, they are the scores of that Student-t, in which one wild row cannot outweigh the rest.
    """
    baseline, groups = rows.baseline, rows.subgroups
    u = _points(rows)
    products = np.minimum(np.maximum(u * (u @ baseline.precision), -1e12), 1e12)
    if tails:
        products *= (tails + baseline.free) / (tails + np.abs(products.sum(axis=1, keepdims=True)))
    freedom = np.ones((1, 1)) if groups is None else np.maximum(groups.sizes[:, None] - 1.0, 1)
    sums = products if groups is None else group_sums(products, groups.sizes)
    # The inverse of a sample covariance runs large by this much.
    bias = 1 if baseline.shrunk else baseline.freedom / max(baseline.freedom - baseline.free - 1, 1)
    scores = (sums / bias - freedom) / np.sqrt(freedom * (1 + np.diag(baseline.precision)))
    return np.where(np.isnan(rows.deviations[:, : baseline.free]), np.nan, scores)


class Spread(Chart, frozen=True, kw_only=True, tag="spread"):
    name: ClassVar[str] = "spread"
    options: ClassVar[tuple[str, ...]] = ("smoothing",)
    purpose: ClassVar[str] = "for a rise in a variable's spread"
    for_subgroups: ClassVar[bool] = True

    smoothing: float
    variables: int
    # Unless the rows are plainly normal: their tails, and each score's own mean and sd in Phase I.
    tails: float | None
    centers: Floats
    scales: Floats
    skews: Floats
    error: float  # Phase I's own, which shifts every score alike; as a share of the average's variance
    doubt: float  # the relative variance of the scores' estimated sd

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        usual = SUBGROUP_SMOOTHING if rows.baseline.group_size else ROW_SMOOTHING
        baseline, weight = rows.baseline, phase1.options.smoothing or usual
        spare, freedom = max(baseline.freedom - baseline.free - 3, 1), max(baseline.group_size - 1, 1)
        inflation, found = np.diag(baseline.precision), tail_freedom(rows)
        # Tails too mild to fail a test of normality can still swamp a squared score.
        tails = found if phase1.folds or (found < HEAVY_TAILS and len(rows.runs) >= 15) else None
        # On normal rows a score is a·χ² − b·χ².
        centers, scales = np.zeros(baseline.free), np.ones(baseline.free)
        skews, doubt = (6 * inflation + 2) / (1 + inflation) ** 1.5 / np.sqrt(freedom), baseline.freedom / spare - 1
        if tails:
            scores = np.ma.masked_invalid(scale_scores(rows, tails)[rows.scorable])
            centers, scales = scores.mean(axis=0).filled(0), scores.std(axis=0).filled(1).clip(0.1)
            skews = np.maximum((((scores - centers) / scales) ** 3).mean(axis=0).filled(0), 0.5)
            # Fitted rows score lower than new ones will.
            centers += np.sqrt(freedom / (1 + inflation)) * min((baseline.free + 1) / baseline.freedom, 1)
            doubt += (10 + 200 / tails) / len(scores)
        return cls(
            smoothing=weight,
            variables=baseline.free,
            tails=tails,
            centers=centers,
            scales=scales,
            skews=skews,
            error=freedom / spare * (2 - weight) / weight,
            doubt=doubt,
        )

    def _gamma_limit(self, alpha: float) -> float:
        """A gamma with the first three moments of each score's average gives its tail."""
        weight, error = self.smoothing, self.error
        third = self.skews * (weight**3 / (1 - (1 - weight) ** 3)) / (weight / (2 - weight)) ** 1.5
        third += (3 * error * np.sqrt(1 + error) + 2 * error**1.5) * np.sqrt(2 * self.doubt / (self.variables + 3))
        shape, variance = 4 * (1 + error) ** 3 / third**2, (1 + error) * (1 + self.doubt)

        def excess(limit: float) -> float:
            return float(scipy.special.gammaincc(shape, shape + limit * np.sqrt(shape / variance)).sum() - alpha)

        return float(scipy.optimize.brentq(excess, 0, 1e9)) if excess(0) > 0 else 0.1

    def with_limit(self, limit: float, alpha: float, basis: str) -> Self:
        """A short Phase I holds few excursions of its own, so the gamma tail is a floor."""
        if (floor := self._gamma_limit(alpha)) > limit:
            limit, basis = floor, "gamma tail of each score's average"
        return super().with_limit(limit, alpha, f"Smoothing {self.smoothing:g}; {basis}")

    def with_exact_limit(self, phase1: PhaseOne, alpha: float) -> Self | None:
        baseline = phase1.rows.baseline
        usable = not baseline.shrunk and baseline.freedom >= baseline.free + 8
        return self.with_limit(0, alpha, "") if usable else None

    @property
    def memory_size(self) -> int:
        return self.variables

    def check(self, baseline: Baseline) -> None:
        require(0 < self.smoothing <= 1 and self.variables == baseline.free, "spread chart")
        require(self.tails is None or self.tails > 0, "spread chart")
        require_floats(self.centers, baseline.free)
        require_floats(self.scales, baseline.free, positive=True)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        scores = (
            (scale_scores(rows, self.tails) - self.centers)
            / self.scales
            * np.sqrt((2 - self.smoothing) / self.smoothing)
        )
        ceiling = CEILING * self.limit if self.basis else np.inf
        # The floor keeps one wild row from hiding a rise in another variable for long.
        parts = smooth(np.maximum(scores, -50), rows.runs, rows.scorable, self.smoothing, ceiling, memory)
        return Reading(parts.max(axis=1), self.limits_for(rows), parts)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        assert reading.parts is not None
        parts = reading.parts[picked]
        contributions.add(parts > reading.limits[picked, None], parts * parts, WIDER)
