"""PCA mix (Chavent and others), charted as by Ahsan and others (2024), and SPE for the components it drops.

Each row is coded as one vector. A number is centred and divided by its sd, and each level of a category becomes a
centred indicator divided by √share. Gaps are coded as 0. The components are the eigenvectors of the coded rows'
covariance, with divisor m.
"""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import scipy

from faultlens.arrays import Floats, Ints, require, require_floats
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.distributions import fitted_row_limits, hotelling_limits
from faultlens.baseline.rows import Rows
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import Contributions, leaders
from faultlens.errors import BadInputError

_ROWS_PER_EIGENVALUE = 20  # in-sample eigenvalues suit only many rows; with fewer, SPE's limit is a held-out one

# Memory budgets.
MAX_WIDTH = 5000  # coded columns, whose covariance is decomposed whole
_BLOCK_CELLS = 2_000_000


def _widths(baseline: Baseline) -> list[int]:
    """Count the coded columns of each variable and each category."""
    return [1] * baseline.size + [len(shares) - 1 for shares in baseline.level_shares]


def _blocks(rows: Rows) -> list[Floats]:
    """Return the numbers, then a (rows, levels) block of indicators for each category. Gaps are NaN."""
    widths = _widths(rows.baseline)[rows.baseline.size :]
    indicators = [
        np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(width))
        for codes, width in zip(rows.levels.T, widths, strict=True)
    ]
    return [rows.charted, *indicators]


def _pieces(rows: Rows) -> list[Rows]:
    """Split the rows into pieces that are small enough to code, since indicators can be thousands wide."""
    count = 1 + len(rows.runs) * sum(_widths(rows.baseline)) // _BLOCK_CELLS
    return [rows] if count == 1 else [rows.take(part) for part in np.array_split(np.arange(len(rows.runs)), count)]


class PcaMix(Chart, frozen=True, kw_only=True, tag="pca_mix"):
    """Σ score² / eigenvalue over the kept components of standardised numbers and scaled indicators."""

    name: ClassVar[str] = "pca_mix"
    options: ClassVar[tuple[str, ...]] = ("components",)
    purpose: ClassVar[str] = "for the leading components"
    reads_levels: ClassVar[bool] = True

    center: Floats  # (coded columns,)
    weights: Floats  # (coded columns,): 1/sd for a number, 1/√share for an indicator, 0 for a constant
    loadings: Floats  # (coded columns, components)
    eigenvalues: Floats  # (rank,): all that are not zero, largest first

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        """Find the components, and keep as many as were asked for, or else those of at least average variance."""
        baseline = rows.baseline
        if (width := sum(_widths(baseline))) > MAX_WIDTH:
            raise BadInputError(
                f"PCA mix takes at most {MAX_WIDTH:,} numbers and levels, not {width:,}. Use chart=auto."
            )
        numbers = np.ma.masked_invalid(rows.charted)
        counts = [
            np.bincount(codes[codes >= 0], minlength=len(known))
            for codes, known in zip(rows.levels.T, baseline.level_shares, strict=True)
        ]
        shares = [count[:-1] / max(count.sum(), 1) for count in counts]
        spreads = np.concatenate([numbers.std(axis=0).filled(0), *map(np.sqrt, shares)])
        spreads[baseline.free : baseline.size] *= baseline.relations.any(axis=1)
        center = np.concatenate([numbers.mean(axis=0).filled(0), *shares])
        weights = np.divide(1, spreads, out=np.zeros(width), where=spreads > 1e-100)
        coded = (_code(piece, center, weights) for piece in _pieces(rows))
        eigenvalues, vectors = np.linalg.eigh(sum(block.T @ block for block in coded) / len(rows.runs))
        rank = int((eigenvalues > 1e-10 * eigenvalues[-1]).sum())
        eigenvalues, asked = eigenvalues[::-1][:rank].copy(), phase1.options.components
        if asked and asked > rank and rows is phase1.rows:
            raise BadInputError(f"components={asked} is too many: these columns have {rank}.")
        kept = min(asked or int((eigenvalues >= eigenvalues.mean() * (1 - 1e-9)).sum()), rank)
        return cls(center=center, weights=weights, loadings=vectors[:, ::-1][:, :kept].copy(), eigenvalues=eigenvalues)

    @property
    def components(self) -> int:
        return int(self.loadings.shape[1])

    def with_limit(self, limit: float, alpha: float, basis: str) -> Self:
        return super().with_limit(limit, alpha, f"{self.components} of {len(self.eigenvalues)} components; {basis}")

    def with_exact_limit(self, phase1: PhaseOne, alpha: float) -> Self | None:
        count, kept = len(phase1.rows.runs), self.components
        limit = hotelling_limits(kept, count - 1, alpha)[-1] * (1 + 1 / count)
        return self.with_limit(limit, alpha, f"F({kept}, {count - kept}), {count} rows")

    def fitted_row_limits(self, phase1: PhaseOne) -> tuple[Floats, str] | None:
        count, kept = len(phase1.rows.runs), self.components
        if count < kept + 2:
            return None
        limit = fitted_row_limits(kept, count, phase1.options.alpha)[-1]
        return np.full(count, limit), f"Beta({kept / 2:g}, {(count - kept - 1) / 2:.8g}), {count} rows"

    def check(self, baseline: Baseline) -> None:
        width = sum(_widths(baseline))
        require(self.loadings.ndim == 2 and self.components <= len(self.eigenvalues), "components")
        require_floats(self.center, width)
        require_floats(self.weights, width)
        require_floats(self.loadings, width, self.components)
        require_floats(self.eigenvalues, len(self.eigenvalues), positive=True)

    def scores(self, rows: Rows) -> Floats:
        """Return the component scores, as (rows, components)."""
        return _code(rows, self.center, self.weights) @ self.loadings

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(self.loadings.T / self.eigenvalues[: self.components, None])

    def _terms(self, coded: Floats) -> Floats:
        """Split the statistic into one term for each coded column, as (rows, coded columns)."""
        return np.asarray(coded * (coded @ self.loadings @ self._inverse))

    def score(self, rows: Rows, memory: Floats) -> Reading:
        starts = np.cumsum([0, *_widths(rows.baseline)[:-1]])
        terms = (self._terms(_code(piece, self.center, self.weights)) for piece in _pieces(rows))
        parts = np.concatenate([np.add.reduceat(block, starts, axis=1) for block in terms])
        return Reading(np.maximum(parts.sum(axis=1), 0), self.limits_for(rows), parts)

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        assert reading.parts is not None
        parts = reading.parts[picked]
        contributions.add(leaders(parts, (reading.values - reading.limits)[picked]), parts)


class SquaredPredictionError(PcaMix, frozen=True, kw_only=True, tag="spe"):
    """The squared distance from the kept components, which T² on them cannot see."""

    name: ClassVar[str] = "spe"
    options: ClassVar[tuple[str, ...]] = ("components",)
    purpose: ClassVar[str] = "for the components dropped"

    def with_exact_limit(self, phase1: PhaseOne, alpha: float) -> Self | None:
        """Set the limit g·χ²(1−α; h), where that scaled χ² has SPE's mean and variance (Box, 1954).

        Over the dropped eigenvalues λ, g = Σλ² / Σλ and h = (Σλ)² / Σλ².
        """
        dropped, count = self.eigenvalues[self.components :], len(phase1.rows.runs)
        if not len(dropped):
            return self.with_limit(1, 0, "nothing is dropped")
        if count < _ROWS_PER_EIGENVALUE * len(self.eigenvalues):
            return None
        scale = (dropped**2).sum() / dropped.sum()
        freedom = dropped.sum() / scale
        return self.with_limit(
            scale * scipy.special.chdtri(freedom, alpha), alpha, f"{scale:.6g} χ²({freedom:.6g}), {count} rows"
        )

    def fitted_row_limits(self, phase1: PhaseOne) -> None:
        return None

    def _terms(self, coded: Floats) -> Floats:
        return np.asarray((coded - coded @ self.loadings @ self.loadings.T) ** 2)


def _code(rows: Rows, center: Floats, weights: Floats) -> Floats:
    """Return the centred and weighted rows as (rows, coded columns), with gaps at 0."""
    coded = (np.concatenate(_blocks(rows), axis=1) - center) * weights
    coded[np.isnan(coded)] = 0
    return np.minimum(np.maximum(coded, -1e100), 1e100)
