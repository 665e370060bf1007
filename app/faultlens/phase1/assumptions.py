"""Assumption checks: are the Phase-I rows normal, and does each resemble the last?

Exact limits assume independent normal rows. Every check here is a standard test at one level, at any number of rows. It
reports a departure only if that is also large enough to matter, since in a long Phase I every small one is significant.
"""

import numpy as np
import scipy

from faultlens.arrays import Floats, Ints
from faultlens.baseline.autocorrelation import ENOUGH_ROWS, autocorrelation, by_run
from faultlens.baseline.distributions import THREE_SIGMA_ALPHA
from faultlens.baseline.rows import Rows

TEST_LEVEL = 0.0005  # the chance that a normal Phase I fails one test, shared among the variables
FEWEST_ROWS = 30  # the tests rest on large-sample approximations
_ROWS_THAT_MATTER = 5000  # a departure that so many rows would not show is too small to matter
STRONG_AUTOCORRELATION = 0.6  # one variable is enough above this; treating a mild one as serial costs detection
_MEAN_AUTOCORRELATION = 0.25  # a milder autocorrelation matters if the variables share it


def _errors(tests: int = 1) -> float:
    """Return the standard errors by which one of so many two-sided tests must fail."""
    return float(-scipy.special.ndtri(TEST_LEVEL / 2 / tests))


def non_normality(rows: Rows) -> str | None:
    """Describe the first sign that the rows are not normal, or return None if there is none.

    Each variable's skewness and excess kurtosis are tested against their standard errors, √(6/m) and √(24/m). The
    variance of T² is then compared with that of χ²(p). For subgroups, the residuals within them take the first two
    tests, and their means must vary no more than those residuals explain.
    """
    baseline, step = rows.baseline, 1 + len(rows.runs) // ENOUGH_ROWS
    if baseline.rows < FEWEST_ROWS:
        return None
    if rows.subgroups is not None and _varies_between_subgroups(rows):
        return "subgroup means differ more than the rows within a subgroup explain"
    deviations = (
        rows.deviations[::step, : baseline.free] if rows.subgroups is None else rows.subgroups.residuals[:ENOUGH_ROWS]
    )
    present = np.maximum((~np.isnan(deviations)).sum(axis=0), 1)
    centered = np.nan_to_num(deviations - np.nansum(deviations, axis=0) / present)
    squares = centered**2
    variance = np.maximum(squares.sum(axis=0) / present, 1e-12)
    skew = (squares * centered).sum(axis=0) / present / variance**1.5
    kurtosis = (squares**2).sum(axis=0) / present / variance**2 - 3
    cut = _errors(baseline.free) / np.sqrt(np.minimum(present, _ROWS_THAT_MATTER))
    if (np.abs(skew) > cut * np.sqrt(6)).any():
        return f"a variable is skewed ({skew[np.abs(skew).argmax()]:.2g})"
    # Sample kurtosis has a skewness of √(216/m), for which this is the Cornish-Fisher term.
    if (kurtosis > cut * np.sqrt(24) * (1 + np.sqrt(6) * cut)).any():
        return f"a variable has heavy tails (excess kurtosis {kurtosis.max():.2g})"
    if baseline.shrunk or rows.subgroups is not None:
        return None
    # Mardia's kurtosis, on each T² carried to the χ²(p) value with the same chance.
    values, used = baseline.t2(np.ascontiguousarray(rows.deviations[::step]))
    count, free, used = len(rows.runs), baseline.free, np.maximum(used, 1)
    chances = scipy.special.betaincc(used / 2, (count - used - 1) / 2, np.minimum(values * count / (count - 1) ** 2, 1))
    spread = ((scipy.special.chdtri(free, chances.clip(1e-15, 1)) - free) ** 2).mean() / (2 * free)
    if abs(np.log(spread)) > _errors() * np.sqrt((2 + 4 / free) / min(len(values), _ROWS_THAT_MATTER)):
        return f"T² varies {spread:.2g} times as much as on normal rows"
    return None


def _varies_between_subgroups(rows: Rows) -> bool:
    """Compare the means' median T² with that of χ²(p). Its logarithm has a variance of about 4/p over their number."""
    baseline = rows.baseline
    values = baseline.t2(rows.deviations[rows.scorable])[0]
    # The limit says how much the estimated covariance inflates T².
    inflation = baseline.limits[-1] / scipy.special.chdtri(baseline.free, THREE_SIGMA_ALPHA) if baseline.shrunk else 1
    inflation *= baseline.freedom / max(baseline.freedom - baseline.free, baseline.freedom / 10)
    ratio = np.median(values) / scipy.special.chdtri(baseline.free, 0.5) / inflation
    return bool(np.log(max(ratio, 1e-9)) > _errors() * np.sqrt(4 / min(baseline.free * len(values), _ROWS_THAT_MATTER)))


def serial_correlation_of(columns: Floats, runs: Ints) -> float | None:
    """Return the largest lag-1 autocorrelation of the columns, or None if it is too small to matter."""
    if len(runs) < FEWEST_ROWS:
        return None
    columns, runs = by_run(np.nan_to_num(columns[-ENOUGH_ROWS:]), runs)
    columns = columns.clip(*np.quantile(columns, [0.02, 0.98], axis=0))  # so that wild rows neither fake nor hide it
    lag_one = autocorrelation(columns - columns.mean(axis=0), runs, 1)
    matters = lag_one.max() > STRONG_AUTOCORRELATION or lag_one.mean() > _MEAN_AUTOCORRELATION
    return float(lag_one.max()) if matters and lag_one.max() > _errors(len(lag_one)) / np.sqrt(len(runs)) else None


def serial_correlation(rows: Rows) -> float | None:
    return serial_correlation_of(rows.deviations[:, : rows.baseline.free], rows.runs)
