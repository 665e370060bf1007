"""The |S| chart, which watches the determinant of each subgroup's covariance.

A subgroup has n rows of p free variables, and n must exceed p. S is its sample covariance, and S̄ is the pooled
covariance of Phase I. The three-sigma limits are our reading of Shao and Hou (2013). They ignore alpha, so the
default is an exact upper limit.
"""

from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Floats, Ints, require
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.distributions import THREE_SIGMA_ALPHA
from faultlens.baseline.rows import Rows, Subgroups
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import NARROWER, WIDER, Contributions
from faultlens.charts.spread import scale_scores
from faultlens.errors import BadInputError

# Numerical settings.
_GRID_STEP = 0.04  # the step of the inversion integral, in units of 1/sd of the log ratio
_GRID_POINTS = 2500
_SEARCH_SD = 30  # the limit is sought up to this many sd above the mean
_LARGEST_LOG = 700  # exp overflows a little above this
_LARGEST_LOG_POOLED = 300  # leaves room for subgroups far above or below |S̄|


@lru_cache(maxsize=1024)
def exact_ratio(size: int, variables: int, freedom: float, alpha: float) -> float:
    """Return the upper alpha point of |S| / |S̄| for normal rows, where S̄ has `freedom` degrees of freedom.

    (n−1)ᵖ|S|/|Σ| is a product of χ² variables with n−1 … n−p degrees of freedom, and likewise for the pooled S̄.
    The characteristic function of the log ratio is inverted numerically (Gil-Pelaez, 1951).
    """
    within, pooled = (size - 1 - np.arange(variables)) / 2, (freedom - np.arange(variables)) / 2
    mean = (scipy.special.digamma(within) - scipy.special.digamma(pooled)).sum()
    sd = np.sqrt((scipy.special.polygamma(1, within) + scipy.special.polygamma(1, pooled)).sum())
    step = _GRID_STEP / sd
    t = (np.arange(_GRID_POINTS) + 0.5) * step
    logs = scipy.special.loggamma(within + 1j * t[:, None]) + scipy.special.loggamma(pooled - 1j * t[:, None])
    log_function = logs.sum(axis=1) - (scipy.special.gammaln(within) + scipy.special.gammaln(pooled)).sum()

    def excess(point: float) -> float:
        return float(0.5 + (np.exp(log_function - 1j * t * point).imag / t).sum() * step / np.pi - max(alpha, 1e-10))

    return float(
        np.exp(
            scipy.optimize.brentq(excess, mean - sd, mean + _SEARCH_SD * sd) + variables * np.log(freedom / (size - 1))
        )
    )


def three_sigma_ratios(size: int, variables: int) -> tuple[float, float]:
    """Return the published lower and upper limits as multiples of |S̄|: (b₁ ∓ 3√b₂) / b₁, floored at 0.

    b₁|Σ| and b₂|Σ|² are the mean and variance of |S|, and b₂/b₁² = ∏ (n−i+2)/(n−i) − 1 over i = 1 … p.
    """
    terms = size - 1.0 - np.arange(variables)
    half_width = 3 * np.sqrt(np.prod((terms + 2) / terms) - 1)
    return max(1 - half_width, 0), 1 + half_width


def covariances(groups: Subgroups, size: int) -> Floats:
    """Return the covariances of the standardised subgroups that have this size, as (subgroups, free, free)."""
    blocks = groups.residuals[np.repeat(groups.sizes == size, groups.sizes)].reshape(
        -1, size, groups.residuals.shape[1]
    )
    blocks = blocks.clip(-1e100, 1e100)
    return np.asarray(blocks.mT @ blocks / (size - 1))


class GeneralizedVariance(Chart, frozen=True, kw_only=True, tag="generalized_variance"):
    """|S| of each subgroup, in the measured units. A subgroup with n ≤ p gets NaN."""

    name: ClassVar[str] = "generalized_variance"
    purpose: ClassVar[str] = "for the overall spread"
    for_rows: ClassVar[bool] = False
    for_subgroups: ClassVar[bool] = True

    three_sigma: bool = False

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        baseline = rows.baseline
        if baseline.group_size <= baseline.free or baseline.shrunk:
            raise BadInputError(
                f"|S| is 0 unless a subgroup has more rows than variables, and here n = {baseline.group_size} "
                f"and p = {baseline.free}. Use chart=spread, which works for any size."
            )
        if abs(_log_pooled(baseline)) > _LARGEST_LOG_POOLED:
            raise BadInputError("|S| in these units is beyond what a number holds. Use chart=spread, or other units.")
        return cls(three_sigma=phase1.options.limit_method == "three_sigma")

    def with_exact_limit(self, phase1: PhaseOne, alpha: float) -> Self:
        baseline, count = phase1.rows.baseline, len(phase1.rows.runs)
        size, pooled = baseline.group_size, np.exp(_log_pooled(baseline))
        if self.three_sigma:
            low, high = three_sigma_ratios(size, baseline.free)
            basis = f"Three sigma; |S̄| {pooled:.10g}, lower limit {pooled * low:.10g}, {count} subgroups of {size}"
            return replace(self, limit=float(pooled * high), alpha=alpha, basis=basis)
        limit = pooled * exact_ratio(size, baseline.free, baseline.freedom, alpha)
        return self.with_limit(limit, alpha, f"Product of χ² variables; |S̄| {pooled:.10g}, {count} subgroups of {size}")

    def check(self, baseline: Baseline) -> None:
        require(baseline.free < baseline.group_size and baseline.free < baseline.freedom, "|S| chart")
        require(0 <= self.alpha <= 0.5, "|S| chart")

    def _ratio(self, size: int, baseline: Baseline) -> float:
        """Return the upper limit for a subgroup of this size, as a multiple of |S̄|."""
        if self.three_sigma:
            return three_sigma_ratios(size, baseline.free)[1]
        return exact_ratio(size, baseline.free, baseline.freedom, self.alpha or THREE_SIGMA_ALPHA)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        baseline, groups = rows.baseline, rows.subgroups
        assert groups is not None
        values, limits, lows = np.full(len(rows.runs), np.nan), self.limits_for(rows), np.zeros(len(rows.runs))
        units = 2 * np.log(baseline.scale[: baseline.free]).sum()
        for size in np.unique(groups.sizes[groups.sizes > baseline.free]).tolist():
            alike = groups.sizes == size
            values[alike] = np.exp(np.minimum(np.linalg.slogdet(covariances(groups, size))[1] + units, _LARGEST_LOG))
            limits[alike] *= self._ratio(size, baseline) / self._ratio(baseline.group_size, baseline)
            if self.three_sigma:
                lows[alike] = three_sigma_ratios(size, baseline.free)[0] * np.exp(_log_pooled(baseline))
        return Reading(values, limits, None, lows)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        """Flag the variable whose scale score leans furthest in the direction of the signal."""
        if (signals := reading.signals()[picked, None]).any():
            wider = (reading.values > reading.limits)[picked, None]
            scores = np.nan_to_num(scale_scores(rows)[picked] * np.where(wider, 1, -1))
            responsible = signals & (scores == scores.max(axis=1, keepdims=True))
            contributions.add(
                responsible,
                np.nanmax(contributions.d, axis=1, keepdims=True) + scores**2,
                np.where(wider, WIDER, NARROWER),
            )


def _log_pooled(baseline: Baseline) -> float:
    """Return log |S̄| in the measured units."""
    return float(2 * np.log(baseline.scale[: baseline.free] / np.diag(baseline.whitening)).sum())
