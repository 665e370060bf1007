"""Control limits for T² from distribution theory.

A row with gaps is scored on the variables that it has. Each function of limits therefore returns an array of shape
(variables + 1,), indexed by the number p of variables present. Entry 0 repeats entry 1.
"""

import numpy as np
import scipy

from faultlens.arrays import Floats

THREE_SIGMA_ALPHA = 0.0027  # the share of a normal distribution beyond ±3 sd, which is the customary alpha


def _odds_above(a: float | Floats, b: float | Floats, alpha: float) -> Floats:
    """Return x / (1 − x) for the upper alpha point x of Beta(a, b), without losing digits in 1 − x."""
    return np.asarray(scipy.special.betainccinv(a, b, alpha) / scipy.special.betaincinv(b, a, alpha))


def hotelling_limits(variables: int, freedom: float, alpha: float) -> Floats:
    """Return the limits pν / (ν−p+1) · F(1−α; p, ν−p+1), for a covariance with ν degrees of freedom.

    They take the mean as known. For the mean of n new rows against that of N earlier ones, multiply by 1 + n/N.
    """
    present = np.maximum(np.arange(variables + 1.0), 1)
    return freedom * _odds_above(present / 2, (freedom - present + 1) / 2, alpha)


def chi2_ratios(variables: int, alpha: float) -> Floats:
    """Return χ²(1−α; p) / χ²(1−α; variables), the factor by which a limit falls when values are missing."""
    limits = scipy.special.chdtri(np.maximum(np.arange(variables + 1.0), 1), alpha)
    return np.asarray(limits / limits[-1])


def fitted_row_limits(variables: int, rows: float, alpha: float) -> Floats:
    """Return the limits (m−1)²/m · Beta(1−α; p/2, (m−p−1)/2) for the m rows that were fitted.

    They are lower than the limits for new rows, because a fitted row pulls the estimate towards itself.
    """
    present = np.maximum(np.arange(variables + 1.0), 1)
    return np.asarray((rows - 1) ** 2 / rows * scipy.special.betainccinv(present / 2, (rows - present - 1) / 2, alpha))


def cube_root_limits(held_out_t2: Floats, variables: int, alpha: float) -> Floats:
    """Return prediction limits from the T² values of n rows that the estimate did not see.

    The cube root of a χ²-like value is near normal (Wilson and Hilferty, 1931), so the limit is (mean + t(1−α; n−1)
    · sd · √(1 + 1/n))³, with the mean and sd of the roots. With fewer variables present, the mean of T² falls in
    proportion and its relative spread rises.
    """
    roots, rows = np.cbrt(held_out_t2), len(held_out_t2)
    spread = -scipy.special.stdtrit(rows - 1, alpha) * np.sqrt(1 + 1 / rows) * roots.std(ddof=1)
    share = np.maximum(np.arange(variables + 1.0), 1) / variables
    return np.asarray(share * (roots.mean() + spread / np.sqrt(share)) ** 3)
