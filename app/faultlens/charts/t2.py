"""Hotelling's T² for single rows and for subgroup means."""

from typing import ClassVar, Self

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Floats, require_floats
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.distributions import chi2_ratios, cube_root_limits, fitted_row_limits, hotelling_limits
from faultlens.baseline.rows import Rows
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.errors import BadInputError


class HotellingT2(Chart, frozen=True, kw_only=True, tag="t2"):
    """T² = n (x̄ − μ)ᵀ S⁻¹ (x̄ − μ), over the variables that a row or subgroup has.

    x̄ is the mean of a subgroup's n rows, or a single row with n = 1. μ and S are the baseline's mean and
    covariance.
    """

    name: ClassVar[str] = "t2"
    purpose: ClassVar[str] = "for a row or mean unlike Phase I"
    for_subgroups: ClassVar[bool] = True

    ratios: Floats  # (free + 1,): the limit's factor for each number of variables present

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        return cls(ratios=chi2_ratios(rows.baseline.free, phase1.options.alpha))

    def with_exact_limit(self, phase1: PhaseOne, alpha: float) -> Self:
        """Set the F limit (1 + n/N) · pν/(ν−p+1) · F(1−α; p, ν−p+1), for N rows and ν degrees of freedom.

        That does not hold for a shrunk covariance, whose limit comes from the cube roots of held-out T².
        """
        baseline, count = phase1.rows.baseline, len(phase1.rows.runs)
        free, size = baseline.free, baseline.group_size
        if phase1.shrunk_t2 is None:
            limits = hotelling_limits(free, baseline.freedom, alpha) * (1 + max(size, 1) / baseline.rows)
            amount = f"{count} subgroups, {baseline.rows:.8g} rows, n = {size}" if size else f"{count} rows"
            worth = "" if size or baseline.rows == count else f" worth {baseline.rows:.8g} complete ones"
            basis = f"F({free}, {baseline.freedom - free + 1:.8g}), {amount}{worth}"
        elif phase1.options.limit_method == "f":
            raise BadInputError(
                f"Too few rows for the F limit: {free} variables need at least {free + 2} complete rows, "
                f"and one more for each subgroup. Send more, or use limit_method=auto."
            )
        else:
            limits = cube_root_limits(phase1.shrunk_t2, free, alpha) * (baseline.rows / baseline.freedom if size else 1)
            basis = f"t({len(phase1.shrunk_t2) - 1}) on the cube roots of held-out T², {len(phase1.shrunk_t2)} rows"
        return replace(self, ratios=limits / limits[-1]).with_limit(limits[-1], alpha, basis)

    def fitted_row_limits(self, phase1: PhaseOne) -> tuple[Floats, str] | None:
        """Return the Beta limit for fitted rows, or for fitted subgroups the F limit with the factor 1 − n/N."""
        rows, alpha = phase1.rows, phase1.options.alpha
        baseline, count = rows.baseline, len(rows.runs)
        if baseline.shrunk:
            return None
        present = (~np.isnan(rows.deviations[:, : baseline.free])).sum(axis=1)
        if rows.subgroups is None:
            basis = f"Beta({baseline.free / 2:g}, {(count - baseline.free - 1) / 2:.8g}), {count} rows"
            return fitted_row_limits(baseline.free, count, alpha)[present], basis
        limits = hotelling_limits(baseline.free, baseline.freedom, alpha)[present] * (
            1 - rows.subgroups.sizes / baseline.rows
        )
        return limits, f"F({baseline.free}, {baseline.freedom - baseline.free + 1:.8g}), {count} subgroups"

    def held_out_in_theory(self, phase1: PhaseOne) -> Floats | None:
        values = phase1.shrunk_t2
        return values if values is not None and len(values) == len(phase1.rows.runs) else None

    def check(self, baseline: Baseline) -> None:
        require_floats(self.ratios, baseline.free + 1, positive=True)

    def noticeable(self, baseline: Baseline) -> Floats:
        return np.asarray(np.sqrt(self.limit / max(baseline.group_size, 1)) * baseline.unexplained_sd)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        baseline = rows.baseline
        values, present = baseline.t2(rows.deviations)
        limits = self.ratios[present] * (self.limit if rows.lone is None else self.limits_for(rows))
        if rows.subgroups is not None:
            # The limit's factor 1 + n/N was set for the usual subgroup size.
            limits *= (baseline.rows + rows.subgroups.sizes) / (baseline.rows + baseline.group_size)
        return Reading(values, limits)
