"""Assumption checks: are the Phase-I rows normal, does each resemble the last, and does any variable drift?

Exact limits assume independent normal rows. A check reports a departure only if it is both beyond chance and large
enough to matter, since in a long Phase I every small departure is significant. The statistics are standard ones,
but the thresholds and the rule for drift are heuristics of ours.
"""

import numpy as np
import scipy

from faultlens.arrays import Ints
from faultlens.baseline.autocorrelation import ENOUGH_ROWS, autocorrelation, by_run
from faultlens.baseline.distributions import THREE_SIGMA_ALPHA
from faultlens.baseline.rows import Rows, group_means

# How much of Phase I each check needs.
FEWEST_FOR_SHAPE = 100  # with fewer rows, their own tail is a worse guide than the normal one
FEWEST_FOR_MEMORY = 50  # with fewer rows, chance alone gives a large autocorrelation
FEWEST_FOR_DRIFT = 200  # over fewer rows, a steady but slow process looks the same
FEWEST_SUBGROUPS = 15  # the check of subgroup means rests on their median T², which needs several

# Normality.
_TEST_LEVEL = 0.001  # the nominal chance that a normal Phase I fails a test, shared among the variables
_FEWEST_VALUES = 8  # a column counts as having at least this many values, as its moments divide by that
_SKEW_ALLOWANCE = 1.15  # widens the skewness cut, whose standard error is a large-sample one
_LEAST_SKEW = 0.15  # smaller skewness is ignored, however significant
_KURTOSIS_ALLOWANCE = 3  # sample kurtosis is itself skewed, so chance gets a wide allowance above
_LEAST_KURTOSIS = 0.3  # smaller excess kurtosis is ignored, however significant
_T2_VARIANCE_ERRORS = 3.6  # the standard errors by which the log variance of T² must differ from normal
_LEAST_T2_LOG_VARIANCE = 0.05  # a smaller difference is ignored, however significant

# Variation between subgroups.
_LOG_MEDIAN_VARIANCE = 4  # over p times the subgroups, this is roughly the variance of the log median T²
_BETWEEN_ERRORS = 4  # the standard errors by which the log median must exceed its in-control value
_LEAST_LOG_EXCESS = 0.1  # a smaller excess is ignored, however significant
_LEAST_BIAS_FACTOR = 0.1  # keeps the correction 1 − p/ν for an estimated covariance positive

# Serial correlation.
_CLIP_QUANTILES = (0.02, 0.98)  # values are clipped, so that a few wild rows neither fake nor hide it
_SERIAL_ERRORS = 4  # the standard errors, each 1/√rows, by which an autocorrelation must exceed 0
_STRONG_AUTOCORRELATION = 0.6  # one variable is enough above this; treating a mild one as serial costs detection
_MEAN_AUTOCORRELATION = 0.25  # a milder autocorrelation matters if the variables share it

# Drift. A time constant is the 1 / (1 − decay) rows in which a variable forgets its level.
_LAGS_PER_RUN = 40  # the longer lag is a run's length over this, so that it grows with the run
_LAG_BOUNDS = (3, 1000)  # the decay is measured between lag 1 and the longer lag, so the two must differ
_STRETCHES = 5  # each run is cut into this many stretches, whose means show whether the level moved
_LEAST_BETWEEN_SHARE = 0.08  # if the stretches explain less of z's variance, the other variables account for it
_STEADY_TIME_CONSTANTS = 80  # a variable that forgets its level this often in a run is steady
_FEW_TIME_CONSTANTS = 15  # one that forgets it less often than this has not been seen to settle
_STRETCH_TEST_LEVEL = 0.002  # the nominal chance that a steady AR(1) variable's stretches differ enough to count
_SLOW_DECAY_RATIO = 0.45  # AR(1) decays at the rate 1 − lag-1; under this share of it, a drift lies beneath noise


def non_normality(rows: Rows) -> str | None:
    """Describe the first sign that the rows are not normal, or return None if there is none.

    Each variable's skewness and excess kurtosis are tested against their standard errors, √(6/m) and √(24/m). The
    variance of T² is then compared with that of χ²(p). For subgroups, only the first two tests are made, on the
    residuals within subgroups.
    """
    baseline, step = rows.baseline, 1 + len(rows.runs) // ENOUGH_ROWS
    deviations = (
        rows.deviations[::step, : baseline.free] if rows.subgroups is None else rows.subgroups.residuals[:ENOUGH_ROWS]
    )
    present = np.maximum((~np.isnan(deviations)).sum(axis=0), _FEWEST_VALUES)
    centered = np.nan_to_num(deviations - np.nanmean(deviations, axis=0))
    squares = centered**2
    variance = np.maximum(squares.sum(axis=0) / present, 1e-12)
    skew = (squares * centered).sum(axis=0) / present / variance**1.5
    kurtosis = (squares**2).sum(axis=0) / present / variance**2 - 3
    cut = -scipy.special.ndtri(_TEST_LEVEL / 2 / baseline.free)
    if (np.abs(skew) > np.maximum(_SKEW_ALLOWANCE * cut * np.sqrt(6 / present), _LEAST_SKEW)).any():
        return f"a variable is skewed ({skew[np.abs(skew).argmax()]:.2g})"
    allowance = np.maximum(
        cut * np.sqrt(24 / present) * (1 + _KURTOSIS_ALLOWANCE * cut / np.sqrt(present)), _LEAST_KURTOSIS
    )
    if (kurtosis > allowance).any():
        return f"a variable has heavy tails (excess kurtosis {kurtosis.max():.2g})"
    if baseline.shrunk or rows.subgroups is not None:
        return None
    # Mardia's kurtosis, on each T² carried to the χ²(p) value with the same chance.
    values, used = baseline.t2(np.ascontiguousarray(rows.deviations[::step]))
    count, free, used = len(rows.runs), baseline.free, np.maximum(used, 1)
    chances = scipy.special.betaincc(used / 2, (count - used - 1) / 2, np.minimum(values * count / (count - 1) ** 2, 1))
    spread = ((scipy.special.chdtri(free, chances.clip(1e-15, 1)) - free) ** 2).mean() / (2 * free)
    noise = np.sqrt((2 + 4 / free) / len(values))
    if abs(np.log(spread)) > max(_T2_VARIANCE_ERRORS * noise, _LEAST_T2_LOG_VARIANCE):
        return f"T² varies {spread:.2g} times as much as on normal rows"
    return None


def varies_between_subgroups(rows: Rows) -> bool:
    """Tell whether subgroup means differ more than the rows within a subgroup explain.

    It compares the means' median T² with the median of χ²(p), allowing for the estimated covariance.
    """
    baseline = rows.baseline
    values = baseline.t2(rows.deviations[rows.scorable])[0]
    usual = baseline.limits[-1] / scipy.special.chdtri(baseline.free, THREE_SIGMA_ALPHA) if baseline.shrunk else 1
    ratio = (
        np.median(values)
        / scipy.special.chdtri(baseline.free, 0.5)
        * max(1 - baseline.free / baseline.freedom, _LEAST_BIAS_FACTOR)
        / usual
    )
    noise = np.sqrt(_LOG_MEDIAN_VARIANCE / baseline.free / len(values))
    return bool(np.log(max(ratio, 1e-9)) > max(_BETWEEN_ERRORS * noise, _LEAST_LOG_EXCESS))


def serial_correlation(rows: Rows) -> float | None:
    """Return the largest lag-1 autocorrelation of a free variable, or None if it is too small to matter."""
    columns, runs = by_run(np.nan_to_num(rows.deviations[-ENOUGH_ROWS:, : rows.baseline.free]), rows.runs)
    low, high = np.quantile(columns, _CLIP_QUANTILES, axis=0)
    columns = columns.clip(low, high)
    lag_one, chance = autocorrelation(columns - columns.mean(axis=0), runs, 1), _SERIAL_ERRORS / np.sqrt(len(runs))
    matters = lag_one.max() > max(_STRONG_AUTOCORRELATION, chance) or (
        lag_one.max() > chance and lag_one.mean() > _MEAN_AUTOCORRELATION
    )
    return float(lag_one.max()) if matters else None


def drifting_variables(rows: Rows) -> Ints:
    """Return the indices of the free variables that wander for about as long as Phase I lasts.

    A variable drifts if all three of these hold, with each run's mean taken out:

    - It is slow, so that a run holds few of its time constants.
    - It is unsettled. A run holds very few time constants, or its stretches differ more than AR(1) explains, or its
      autocorrelation decays more slowly than AR(1).
    - The other variables do not account for it, so that its z also differs between the stretches of a run.
    """
    completed = rows.completed()
    (columns, runs), (z, _) = by_run(completed, rows.runs), by_run(rows.baseline.z(completed), rows.runs)
    sizes = np.unique(runs, return_counts=True)[1]
    length = float(sizes @ sizes / sizes.sum())
    if length < FEWEST_FOR_MEMORY or len(runs) < FEWEST_FOR_DRIFT:
        return np.empty(0, np.int64)
    columns, z = (part - np.repeat(group_means(part, sizes), sizes, axis=0) for part in (columns, z))

    # The decay per row is taken from lag 1 to a longer lag, so that measurement noise does not hide a slow drift.
    lag, lag_one = int(np.clip(length / _LAGS_PER_RUN, *_LAG_BOUNDS)), autocorrelation(columns, runs, 1)
    decay = (autocorrelation(columns, runs, lag) / np.maximum(lag_one, 1e-9)).clip(1e-9, 1) ** (1 / (lag - 1))
    stretches = np.concatenate([np.bincount(np.arange(size) * _STRETCHES // size) for size in sizes])
    between = stretches @ np.nan_to_num(group_means(z, stretches)) ** 2 / np.maximum((z**2).sum(axis=0), 1e-12)
    # A steady AR(1) process with the same lag-1 value would show this much by chance.
    z_lag_one = autocorrelation(z, runs, 1).clip(0, 0.999)  # below 1, to guard the division
    chi2_point = scipy.special.chdtri((_STRETCHES - 1) * len(sizes), _STRETCH_TEST_LEVEL)
    by_chance = (1 + z_lag_one) / (1 - z_lag_one) * chi2_point / len(runs)

    time_constants = length * (1 - decay)
    slow = (lag_one > _STRONG_AUTOCORRELATION) & (time_constants < _STEADY_TIME_CONSTANTS)
    unsettled = (
        (time_constants < _FEW_TIME_CONSTANTS)
        | (between > by_chance)
        | (time_constants < _SLOW_DECAY_RATIO * length * (1 - lag_one))
    )
    return np.flatnonzero(slow & unsettled & (between > _LEAST_BETWEEN_SHARE))
