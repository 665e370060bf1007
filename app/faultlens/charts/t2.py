"""Hotelling's T² for single rows."""

from typing import ClassVar, Self

from faultlens.arrays import Floats, require_floats
from faultlens.charts.baseline import Baseline
from faultlens.charts.chart import Chart, LimitMethod, PhaseOne, Reading, Rows
from faultlens.charts.limits import held_out_limits, new_row_limits
from faultlens.charts.sweep import t2_values
from faultlens.errors import BadInputError


class HotellingT2(Chart, frozen=True, tag="t2"):
    """T² = (x − x̄)ᵀ S⁻¹ (x − x̄), over the variables that a row has."""

    name: ClassVar[str] = "t2"

    limits: Floats  # by the number of variables present

    @classmethod
    def fit(cls, phase1: PhaseOne, alpha: float, limit_method: LimitMethod) -> Self:
        baseline, count = phase1.rows.baseline, len(phase1.rows.values)
        if phase1.held_out_t2 is None:
            limits = new_row_limits(baseline.free, baseline.rows, alpha)
            worth = "" if baseline.rows == count else f" worth {baseline.rows:.8g} complete ones"
            basis = f"F({baseline.free}, {baseline.rows - baseline.free:.8g}), {count} rows{worth}"
        elif limit_method == "f":
            raise BadInputError(
                f"Too few rows for the F limit: {baseline.free} variables need at least {baseline.free + 2} "
                f"complete rows, and there are {count} in all. Send more, or use limit_method=auto."
            )
        else:
            limits = held_out_limits(phase1.held_out_t2, baseline.free, alpha)
            basis = f"t({count - 1}) on the cube roots of held-out T², {count} rows"
        return cls(float(limits[-1]), f"{basis}, alpha {alpha:g}", limits)

    def check(self, baseline: Baseline) -> None:
        require_floats(self.limits, baseline.free + 1, positive=True)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        values, present = t2_values(rows.deviations, rows.baseline.whitening, rows.baseline.precision)
        return Reading(values, self.limits[present])
