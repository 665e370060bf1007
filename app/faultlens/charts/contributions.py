"""RAM: each variable's part in T² (Runger, Alt and Montgomery, 1996).

dᵢ = T² − (T² without variable i) = zᵢ², where zᵢ is how far the variable lies from what the others
predict, in sd of that prediction.
"""

from typing import Literal, NamedTuple

import numpy as np

from faultlens.arrays import Bools, Floats, Ints, kernel
from faultlens.baseline.categories import level_surprisals
from faultlens.baseline.kernels import ram_terms
from faultlens.baseline.rows import Rows

FlagRule = Literal["stepwise", "chi2"]
CHI2_CUTOFF = 10.827566170662733  # χ²(0.999; 1)

# What happened to a variable. AS_MEASURED leaves high or low to its value and its expected value.
AS_MEASURED, HIGH, LOW, WIDER, NARROWER, STUCK, RARE_LEVEL, NEW_LEVEL = range(8)


class Contributions(NamedTuple):
    """One entry for each explained row and variable, the categories last. Charts add what T² does not see."""

    d: Floats  # NaN where the value is missing
    expected: Floats
    flagged: Bools
    marks: Ints
    by_ram: Bools  # rows where RAM itself flagged a variable

    def add(self, guilty: Bools, sizes: Floats, marks: Ints | int = AS_MEASURED) -> None:
        """Flag the first columns where `guilty`. On a row that RAM cannot explain, `sizes` also ranks them."""
        width = guilty.shape[1]
        guilty = guilty & ~np.isnan(self.d[:, :width])
        news = guilty & ~self.flagged[:, :width]
        np.copyto(self.marks[:, :width], marks, where=news & (self.marks[:, :width] < RARE_LEVEL))
        np.maximum(self.d[:, :width], sizes, out=self.d[:, :width], where=guilty & ~self.by_ram[:, None])
        self.flagged[:, :width] |= guilty


def leaders(parts: Floats, excess: Floats) -> Bools:
    """In each row, the fewest of the largest parts that add up to its excess over a limit."""
    parts = np.nan_to_num(parts)
    order = np.argsort(-parts, axis=1, kind="stable")
    ranked = np.take_along_axis(parts, order, axis=1)
    needed = np.empty(parts.shape, np.bool_)
    np.put_along_axis(needed, order, (ranked.cumsum(axis=1) - ranked < excess[:, None]) & (ranked > 0), axis=1)
    return needed


@kernel
def _to_measured(z: Floats, expected: Floats, flagged: Bools, mean: Floats, scale: Floats, cutoff: float) -> Bools:
    """In place: z to d, `expected` to the measured units, and flags by a `cutoff` above 0. Returns the flagged rows."""
    any_flag = np.zeros(len(z), np.bool_)
    for row in range(len(z)):
        for column in range(len(mean)):
            z[row, column] *= z[row, column]
            expected[row, column] = expected[row, column] * scale[column] + mean[column]
            if cutoff:
                flagged[row, column] = z[row, column] >= cutoff
            any_flag[row] |= flagged[row, column]
    return any_flag


def decompose(rows: Rows, picked: Ints, rule: FlagRule, only_d: bool = False) -> Contributions:
    """With `only_d`, the flags go only as far as d depends on them."""
    baseline = rows.baseline
    deviations = rows.deviations.take(picked, axis=0)
    stepwise = rule == "stepwise" and (not only_d or baseline.free < baseline.size)
    d, expected, flagged = ram_terms(deviations, baseline.whitening, baseline.precision, baseline.limits, stepwise)
    if rows.subgroups is not None:
        expected /= np.sqrt(rows.subgroups.sizes[picked, None])
    by_ram = _to_measured(d, expected, flagged, baseline.mean, baseline.scale, CHI2_CUTOFF * (rule == "chi2"))
    if baseline.drifting:
        expected += rows.values[picked] - rows.charted[picked]
    contributions = Contributions(d, expected, flagged, np.zeros(d.shape, np.int64), by_ram)
    if not baseline.level_shares:
        return contributions
    # Twice a level's surprisal is on the scale of a χ² term.
    levels = rows.levels[picked]
    is_new = levels == [len(shares) - 1 for shares in baseline.level_shares]
    more = 2 * level_surprisals(baseline.level_shares, levels), levels * np.nan, is_new, RARE_LEVEL + is_new
    return Contributions._make(
        (*(np.concatenate(pair, axis=1) for pair in zip(contributions, more, strict=False)), contributions.by_ram)
    )
