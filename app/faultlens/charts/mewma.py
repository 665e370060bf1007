"""The multivariate EWMA (Lowry and others, 1992), for small lasting shifts in the mean."""

from typing import ClassVar, Self

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Floats, Ints, require
from faultlens.baseline.autocorrelation import excess_variance
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.distributions import hotelling_limits
from faultlens.baseline.rows import Rows
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import HIGH, LOW, Contributions
from faultlens.charts.smoothing import smooth

SMOOTHING = 0.1  # the default λ; the average then remembers about 1/λ = 10 rows
_LEADING_SHARE = 0.8  # a variable this close to the largest d is flagged with it, as a heuristic of ours

# Numerical settings of the quadrature.
_NODES_PER_STEP = 4
_FEWEST_NODES, _MOST_NODES = 50, 600


def in_control_run_length(limit: float, variables: int, smoothing: float) -> float:
    """Return the average number of rows to a false alarm, from a start at 0 and with known parameters.

    It solves Rigdon's (1995) integral equation L(r) = 1 + ∫ L(s) f(s | r) ds by Gauss-Legendre quadrature. Here r
    is the length of the whitened average, and the density f of its next length follows from a noncentral χ².
    """
    radius = np.sqrt(limit * smoothing / (2 - smoothing))
    # In the radius the integrand is smooth at 0. The grid must resolve one step, of about `smoothing`.
    count = int(np.clip(_NODES_PER_STEP * radius / smoothing, _FEWEST_NODES, _MOST_NODES))
    nodes, weights = scipy.special.roots_legendre(count)
    radii, weights = radius * (nodes + 1) / 2, weights * radius / 2
    starts = np.append(radii, 0)[:, None] * (1 - smoothing) / smoothing
    steps = scipy.stats.ncx2.pdf((radii / smoothing) ** 2, variables, starts**2) * 2 * radii / smoothing**2 * weights
    return float(1 + steps[-1] @ np.linalg.solve(np.eye(len(radii)) - steps[:-1], np.ones(len(radii))))


def critical_value(run_length: float, variables: int, smoothing: float) -> float:
    """Return the limit whose in-control average run length is `run_length`."""

    def shortfall(limit: float) -> float:
        return in_control_run_length(limit, variables, smoothing) - run_length

    # Without memory the limit would be the χ² point; memory only lowers it.
    return float(
        scipy.optimize.brentq(shortfall, 1e-3, 1.01 * scipy.special.chdtri(variables, 1 / run_length), rtol=1e-9)
    )


class Mewma(Chart, frozen=True, kw_only=True, tag="mewma"):
    """The statistic ZᵀΣ_Z⁻¹Z, where Z ← λu + (1 − λ)Z averages the deviations u from a start at 0.

    At row i of a run, Σ_Z = λ/(2−λ) · (1 − (1−λ)²ⁱ) · Σ.
    """

    name: ClassVar[str] = "mewma"
    options: ClassVar[tuple[str, ...]] = ("smoothing", "run_length")
    purpose: ClassVar[str] = "for small lasting shifts in the mean"
    for_subgroups: ClassVar[bool] = True

    smoothing: float
    variables: int
    asymptotic: bool = False  # Σ_Z has its long-run value from the first row, as tables of run lengths assume

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        return cls(smoothing=phase1.options.smoothing or SMOOTHING, variables=rows.baseline.free)

    def with_limit(self, limit: float, alpha: float, basis: str) -> Self:
        return super().with_limit(limit, alpha, f"Smoothing {self.smoothing:g}; {basis}")

    def with_exact_limit(self, phase1: PhaseOne, alpha: float) -> Self | None:
        """Set the limit from `run_length` if that is given, and otherwise from Hotelling's F limit at alpha."""
        baseline, count, run_length = phase1.rows.baseline, len(phase1.rows.runs), phase1.options.run_length
        if run_length:
            basis = (
                f"Smoothing {self.smoothing:g}; in-control run length {run_length:g}, with the estimates taken as known"
            )
            limit = critical_value(run_length, self.variables, self.smoothing)
            return replace(self, limit=limit, alpha=alpha, basis=basis, asymptotic=True)
        if baseline.shrunk:
            return None
        # The error in the estimated mean never averages out.
        widening = 1 + (2 - self.smoothing) / (self.smoothing * count)
        if phase1.options.limit_method == "auto":
            widening *= self._serial_widening(phase1.rows, alpha)
        limit = hotelling_limits(self.variables, baseline.freedom, alpha)[-1] * widening
        freedom = baseline.freedom - self.variables + 1
        return self.with_limit(
            limit, alpha, f"F({self.variables}, {freedom:.8g}) widened by {widening:.6g} for the mean of {count}"
        )

    def _serial_widening(self, rows: Rows, alpha: float) -> float:
        """Allow for autocorrelation that is too mild to make the rows serial, but adds up in an average.

        The statistic is then a weighted sum of χ² terms, matched here by one scaled χ² (Box, 1954).
        """
        factors = excess_variance(rows.baseline.z(rows.completed()), rows.runs, 1 - self.smoothing)
        scale = (factors**2).sum() / factors.sum()
        return float(
            scale * scipy.special.chdtri(factors.sum() / scale, alpha) / scipy.special.chdtri(len(factors), alpha)
        )

    @property
    def memory_size(self) -> int:
        return self.variables + 1

    def check(self, baseline: Baseline) -> None:
        require(0 < self.smoothing <= 1 and self.variables == baseline.free, "MEWMA")

    def score(self, rows: Rows, memory: Floats) -> Reading:
        weight = self.smoothing
        # The average of a column of ones is 1 − (1 − λ)ⁱ, from which the variance at row i follows.
        terms = np.concatenate([rows.completed(), np.ones((len(rows.runs), 1))], axis=1)
        averages = smooth(terms, rows.runs, rows.scorable, weight, np.inf, memory)
        grown = 1 if self.asymptotic else np.maximum(1 - (1 - averages[:, -1:]) ** 2, 1e-12)
        parts = averages[:, :-1] / np.sqrt(weight / (2 - weight) * grown)
        white = parts @ rows.baseline.whitening.T
        return Reading((white * white).sum(axis=1), self.limits_for(rows), parts)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        """Apply RAM to the moving average, and flag its leading variables."""
        assert reading.parts is not None
        z = rows.baseline.z(reading.parts[picked])
        d = z * z
        responsible = (d >= _LEADING_SHARE * d.max(axis=1, keepdims=True, initial=0)) & reading.signals()[picked, None]
        contributions.add(
            responsible,
            d / d.max(axis=1, keepdims=True, initial=1e-12) * reading.values[picked, None],
            np.where(z > 0, HIGH, LOW),
        )
