"""What Phase I says about the process: is it normal, does each row resemble the last, does it drift?"""

import numpy as np
import scipy

from faultlens.arrays import Ints
from faultlens.baseline.autocorrelation import ENOUGH_ROWS, autocorrelation, by_run
from faultlens.baseline.rows import Rows, group_means

FEWEST_FOR_SHAPE = 100  # with fewer rows, their own tail is a worse guide than the normal one
FEWEST_FOR_MEMORY = 50
FEWEST_FOR_DRIFT = 200  # over fewer rows, a steady but slow process looks the same
_TEST_LEVEL = 0.001


def non_normality(rows: Rows) -> str | None:
    """The clearest sign that the rows are not normal, if there is one."""
    baseline, step = rows.baseline, 1 + len(rows.runs) // ENOUGH_ROWS
    deviations = (
        rows.deviations[::step, : baseline.free] if rows.subgroups is None else rows.subgroups.residuals[:ENOUGH_ROWS]
    )
    present = np.maximum((~np.isnan(deviations)).sum(axis=0), 8)
    centered = np.nan_to_num(deviations - np.nanmean(deviations, axis=0))
    squares = centered**2
    variance = np.maximum(squares.sum(axis=0) / present, 1e-12)
    skew = (squares * centered).sum(axis=0) / present / variance**1.5
    kurtosis = (squares**2).sum(axis=0) / present / variance**2 - 3
    # Sample kurtosis is itself skewed, so chance gets a wide allowance above.
    cut = -scipy.special.ndtri(_TEST_LEVEL / 2 / baseline.free)
    if (np.abs(skew) > np.maximum(1.15 * cut * np.sqrt(6 / present), 0.15)).any():
        return f"a variable is skewed ({skew[np.abs(skew).argmax()]:.2g})"
    allowance = np.maximum(cut * np.sqrt(24 / present) * (1 + 3 * cut / np.sqrt(present)), 0.3)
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
    if abs(np.log(spread)) > max(3.6 * noise, 0.05):
        return f"T² varies {spread:.2g} times as much as on normal rows"
    return None


def varies_between_subgroups(rows: Rows) -> bool:
    baseline = rows.baseline
    values = baseline.t2(rows.deviations[rows.scorable])[0]
    usual = baseline.limits[-1] / scipy.special.chdtri(baseline.free, 0.0027) if baseline.shrunk else 1
    ratio = (
        np.median(values)
        / scipy.special.chdtri(baseline.free, 0.5)
        * max(1 - baseline.free / baseline.freedom, 0.1)
        / usual
    )
    return bool(np.log(max(ratio, 1e-9)) > max(4 * np.sqrt(4 / baseline.free / len(values)), 0.1))


def serial_correlation(rows: Rows) -> float | None:
    """The largest lag-1 autocorrelation, if the rows resemble their neighbours enough for it to matter."""
    columns, runs = by_run(np.nan_to_num(rows.deviations[-ENOUGH_ROWS:, : rows.baseline.free]), rows.runs)
    # Clipped, so that a few wild rows neither fake nor hide it.
    low, high = np.quantile(columns, [0.02, 0.98], axis=0)
    columns = columns.clip(low, high)
    lag_one, chance = autocorrelation(columns - columns.mean(axis=0), runs, 1), 4 / np.sqrt(len(runs))
    matters = lag_one.max() > max(0.6, chance) or (lag_one.max() > chance and lag_one.mean() > 0.25)
    return float(lag_one.max()) if matters else None


def drifting_variables(rows: Rows) -> Ints:
    """Free variables that wander for about as long as Phase I lasts, and that the others do not account for."""
    completed = rows.completed()
    (columns, runs), (z, _) = by_run(completed, rows.runs), by_run(rows.baseline.z(completed), rows.runs)
    sizes = np.unique(runs, return_counts=True)[1]
    length = float(sizes @ sizes / sizes.sum())
    if length < FEWEST_FOR_MEMORY or len(runs) < FEWEST_FOR_DRIFT:
        return np.empty(0, np.int64)
    columns, z = (part - np.repeat(group_means(part, sizes), sizes, axis=0) for part in (columns, z))

    # From lag 1 to a longer lag, so that measurement noise on top of a slow drift does not hide it.
    lag, lag_one = int(np.clip(length / 40, 3, 1000)), autocorrelation(columns, runs, 1)
    decay = (autocorrelation(columns, runs, lag) / np.maximum(lag_one, 1e-9)).clip(1e-9, 1) ** (1 / (lag - 1))
    fifths = np.concatenate([np.bincount(np.arange(size) * 5 // size) for size in sizes])
    between = fifths @ np.nan_to_num(group_means(z, fifths)) ** 2 / np.maximum((z**2).sum(axis=0), 1e-12)
    # A steady AR(1) process with the same lag-1 value would show this much by chance.
    own = autocorrelation(z, runs, 1).clip(0, 0.999)
    by_chance = (1 + own) / (1 - own) * scipy.special.chdtri(4 * len(sizes), 0.002) / len(runs)
    unsettled = (
        (length * (1 - decay) < 15) | (between > by_chance) | (length * (1 - decay) < 0.45 * length * (1 - lag_one))
    )
    return np.flatnonzero((lag_one > 0.6) & (length * (1 - decay) < 80) & unsettled & (between > 0.08))
