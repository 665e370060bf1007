"""The largest moving average of the variables' scale scores, which finds a small rise in one variable's spread.

With u the deviations and P the precision, stretching variable j first changes a row's log likelihood in proportion
to uⱼ(Pu)ⱼ − 1. That score is the most powerful test of a small stretch, and unlike |S| it works for a subgroup of
any size. The corrections for heavy tails and for a short Phase I are heuristics of ours.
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

SUBGROUP_SMOOTHING = 0.1  # the default λ; the average then remembers about 10 subgroups
ROW_SMOOTHING = 0.05  # a single row says less about spread than a subgroup, so more are averaged
HEAVY_TAILS = 30.0  # tails count as heavy below this many Student-t degrees of freedom
CEILING = 2.5  # an average rises at most to this many times the limit, so it soon returns
_LOWEST_SCORE = -50  # keeps one wild row from hiding a rise in another variable for long
_FEWEST_FOR_TAILS = 15  # fewer rows or subgroups are too few to estimate the scores' moments from
_LEAST_SCALE = 0.1  # a score that hardly varied in Phase I must not become oversensitive
_LEAST_SKEW = 0.5  # the scores are skewed to the right, even where a sample does not show it
_DOUBT = 10  # divided by the number of scores, this is added to `doubt` when their moments are estimated
_DOUBT_FROM_TAILS = 200  # this over the degrees of freedom is added to _DOUBT, as heavy tails estimate worse
_SPARE_FREEDOM = 8  # the exact limit needs this many more degrees of freedom than there are variables
_LOWEST_LIMIT = 0.1  # stands in where alpha is so large that the gamma tail gives no positive limit


def _points(rows: Rows) -> Floats:
    """Return the single rows' deviations, which for subgroups are taken from the subgroup's mean."""
    return rows.completed() if rows.subgroups is None else rows.subgroups.residuals


def tail_freedom(rows: Rows) -> float:
    """Return the degrees of freedom ν of the multivariate Student-t that has the rows' kurtosis.

    That kurtosis is (ν−2)/(ν−4) times the normal one, so ν is very large for normal rows.
    """
    lengths, width = ((_points(rows) @ rows.baseline.whitening.T) ** 2).sum(axis=1), rows.baseline.free
    excess = (lengths**2).mean() / lengths.mean() ** 2 * width / (width + 2) - 1
    return float(4 + 2 / max(excess, 1e-4))


def scale_scores(rows: Rows, tails: float | None = None) -> Floats:
    """Return the scale scores as (rows, free), with mean 0 and variance 1 in control, and NaN at gaps.

    A row's score is (uⱼ(Pu)ⱼ − 1) / √(1 + Pⱼⱼ). A subgroup pools its n residuals with n − 1 degrees of freedom, so
    its mean plays no part. With `tails` = ν, each product is weighted by (ν + p) / (ν + T²). That gives the scores
    of a Student-t, in which one wild row cannot outweigh the rest.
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
    """The largest moving average of the scale scores, in units of its long-run sd. It finds rises only."""

    name: ClassVar[str] = "spread"
    options: ClassVar[tuple[str, ...]] = ("smoothing",)
    purpose: ClassVar[str] = "for a rise in a variable's spread"
    for_subgroups: ClassVar[bool] = True

    smoothing: float
    variables: int
    tails: float | None  # the Student-t degrees of freedom; None if the rows are plainly normal
    # Each score's mean, sd and skewness, as (free,). They come from Phase I with `tails`, and otherwise from theory.
    centers: Floats
    scales: Floats
    skews: Floats
    error: float  # the variance of Phase I's error, which shifts every score alike, over that of the average
    doubt: float  # the relative variance of the scores' estimated sd

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        usual = SUBGROUP_SMOOTHING if rows.baseline.group_size else ROW_SMOOTHING
        baseline, weight = rows.baseline, phase1.options.smoothing or usual
        spare, freedom = max(baseline.freedom - baseline.free - 3, 1), max(baseline.group_size - 1, 1)
        inflation, found = np.diag(baseline.precision), tail_freedom(rows)
        # Tails too mild to fail a test of normality can still swamp a squared score.
        tails = found if phase1.folds or (found < HEAVY_TAILS and len(rows.runs) >= _FEWEST_FOR_TAILS) else None
        # On normal rows a score is a·χ² − b·χ².
        centers, scales = np.zeros(baseline.free), np.ones(baseline.free)
        skews, doubt = (6 * inflation + 2) / (1 + inflation) ** 1.5 / np.sqrt(freedom), baseline.freedom / spare - 1
        if tails:
            scores = np.ma.masked_invalid(scale_scores(rows, tails)[rows.scorable])
            centers, scales = scores.mean(axis=0).filled(0), scores.std(axis=0).filled(1).clip(_LEAST_SCALE)
            skews = np.maximum((((scores - centers) / scales) ** 3).mean(axis=0).filled(0), _LEAST_SKEW)
            # Fitted rows score lower than new ones will.
            centers += np.sqrt(freedom / (1 + inflation)) * min((baseline.free + 1) / baseline.freedom, 1)
            doubt += (_DOUBT + _DOUBT_FROM_TAILS / tails) / len(scores)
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
        """Return the point where the averages' tails add up to alpha, taking each as a gamma with its 3 moments."""
        weight, error = self.smoothing, self.error
        third = self.skews * (weight**3 / (1 - (1 - weight) ** 3)) / (weight / (2 - weight)) ** 1.5
        third += (3 * error * np.sqrt(1 + error) + 2 * error**1.5) * np.sqrt(2 * self.doubt / (self.variables + 3))
        shape, variance = 4 * (1 + error) ** 3 / third**2, (1 + error) * (1 + self.doubt)

        def excess(limit: float) -> float:
            return float(scipy.special.gammaincc(shape, shape + limit * np.sqrt(shape / variance)).sum() - alpha)

        return float(scipy.optimize.brentq(excess, 0, 1e9)) if excess(0) > 0 else _LOWEST_LIMIT

    def with_limit(self, limit: float, alpha: float, basis: str) -> Self:
        """Set the limit, but not below the gamma tail's, because a short Phase I holds few excursions."""
        if (floor := self._gamma_limit(alpha)) > limit:
            limit, basis = floor, "gamma tail of each score's average"
        return super().with_limit(limit, alpha, f"Smoothing {self.smoothing:g}; {basis}")

    def with_exact_limit(self, phase1: PhaseOne, alpha: float) -> Self | None:
        baseline = phase1.rows.baseline
        usable = not baseline.shrunk and baseline.freedom >= baseline.free + _SPARE_FREEDOM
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
        parts = smooth(np.maximum(scores, _LOWEST_SCORE), rows.runs, rows.scorable, self.smoothing, ceiling, memory)
        return Reading(parts.max(axis=1), self.limits_for(rows), parts)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        assert reading.parts is not None
        parts = reading.parts[picked]
        contributions.add(parts > reading.limits[picked, None], parts * parts, WIDER)
