"""RAM: each variable's part in T² (Runger, Alt and Montgomery, 1996).

dᵢ = T² − (T² without variable i) = zᵢ², where zᵢ is how far the variable lies from what the others
predict, in sd of that prediction.
"""

from typing import Literal, NamedTuple

from faultlens.arrays import Bools, Floats
from faultlens.charts.baseline import Baseline
from faultlens.charts.sweep import ram_terms

FlagRule = Literal["stepwise", "chi2"]
CHI2_CUTOFF = 10.827566170662733  # χ²(0.999; 1)


class Blame(NamedTuple):
    """One entry for each explained row and variable. Charts may add what T² does not see."""

    z: Floats
    d: Floats  # NaN where the value is missing
    expected: Floats
    flagged: Bools


def decompose(baseline: Baseline, deviations: Floats, rule: FlagRule) -> Blame:
    z, expected, flagged = ram_terms(deviations, baseline.whitening, baseline.precision, baseline.limits)
    d = z * z
    expected *= baseline.scale
    expected += baseline.mean
    return Blame(z, d, expected, flagged if rule == "stepwise" else d >= CHI2_CUTOFF)
