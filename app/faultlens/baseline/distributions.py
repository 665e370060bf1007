"""Control limits for T² from distribution theory."""

import numpy as np
import scipy

from faultlens.arrays import Floats


def _odds_above(a: float | Floats, b: float | Floats, alpha: float) -> Floats:
    """x / (1 − x) for the upper alpha point x of Beta(a, b), without the loss of 1 − x."""
    return np.asarray(scipy.special.betainccinv(a, b, alpha) / scipy.special.betaincinv(b, a, alpha))


def hotelling_limits(variables: int, freedom: float, alpha: float) -> Floats:
    """pν / (ν−p+1) · F(1−α; p, ν−p+1), for p = 0 … variables present and a covariance with ν degrees of freedom.

    For the mean of n new rows against that of N earlier ones, the limit is (1 + n/N) times this.
    """
    present = np.maximum(np.arange(variables + 1.0), 1)
    return freedom * _odds_above(present / 2, (freedom - present + 1) / 2, alpha)


def chi2_ratios(variables: int, alpha: float) -> Floats:
    """How a limit falls when only p = 0 … variables are present."""
    limits = scipy.special.chdtri(np.maximum(np.arange(variables + 1.0), 1), alpha)
    return np.asarray(limits / limits[-1])


def fitted_row_limits(variables: int, rows: float, alpha: float) -> Floats:
    """(m−1)²/m · Beta(1−α; p/2, (m−p−1)/2): a fitted row pulls the estimate towards itself."""
    present = np.maximum(np.arange(variables + 1.0), 1)
    return np.asarray((rows - 1) ** 2 / rows * scipy.special.betainccinv(present / 2, (rows - present - 1) / 2, alpha))


def cube_root_limits(held_out_t2: Floats, variables: int, alpha: float) -> Floats:
    """A prediction limit from T² values of rows that the estimate did not see.

    The cube root of a χ²-like value is near normal (Wilson and Hilferty, 1931). With fewer
    variables present, the mean of T² falls in proportion and its relative spread rises.
    """
    roots, rows = np.cbrt(held_out_t2), len(held_out_t2)
    spread = -scipy.special.stdtrit(rows - 1, alpha) * np.sqrt(1 + 1 / rows) * roots.std(ddof=1)
    share = np.maximum(np.arange(variables + 1.0), 1) / variables
    return np.asarray(share * (roots.mean() + spread / np.sqrt(share)) ** 3)
