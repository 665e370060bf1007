"""The exponentially weighted moving average that every chart with memory uses."""

import numpy as np

from faultlens.arrays import Bools, Floats, Ints, kernel


@kernel
def smooth(terms: Floats, runs: Ints, used: Bools, weight: float, ceiling: float, memory: Floats) -> Floats:
    """Return the moving average E ← E + weight · (term − E) of each column of (rows, columns) terms.

    Each run has its averages in `memory`, which is (runs, columns) and is updated in place. A NaN, or a row that is
    not `used`, leaves an average as it is. The `ceiling` keeps a long fault from holding the chart up long after it
    has cleared.
    """
    out = np.empty(terms.shape)
    for row, run in enumerate(runs):
        for column in range(terms.shape[1]):
            if used[row] and not np.isnan(terms[row, column]):
                memory[run, column] = min(
                    memory[run, column] + weight * (terms[row, column] - memory[run, column]), ceiling
                )
            out[row, column] = memory[run, column]
    return out
