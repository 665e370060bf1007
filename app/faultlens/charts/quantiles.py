"""Control limits from a sample of a chart's values."""

import numpy as np
import scipy

from faultlens.arrays import Bools, Floats

_TAIL_ROWS = 12
_BLOCK_ROWS = 25
_EXCURSION_ROWS = 4  # serial values pass a limit about this many at a time
SURE = 0.9  # a limit for serial data is this likely to be high enough


def upper_point(values: Floats, alpha: float) -> float:
    """The value that a new one exceeds with probability alpha.

    A new value passes the k-th largest of n with probability k/(n+1), whatever their distribution.
    Beyond the second largest, the tail is continued as a power law, which errs on the high side.
    """
    rank = alpha * (len(values) + 1)
    if rank >= 2 or len(values) < 3:
        return float(np.quantile(values, 1 - alpha, method="weibull"))
    top = np.sort(values)[-max(min(_TAIL_ROWS, len(values) // 4), 2) - 1 :]
    top = top.clip(1e-3 * abs(top[-1]) + 1e-300)
    return float(top[-2] * min((2 / rank) ** np.log(top[1:] / top[0]).mean(), 1e6))


def serial_upper_point(values: Floats, alpha: float) -> float:
    """Neighbouring values count for less, so the limit is raised to the high end of a block bootstrap."""
    count, random = len(values), np.random.default_rng(0)
    block = min(_BLOCK_ROWS, max(count // 8, 1))
    starts = random.integers(0, count, (int(np.clip(3e6 // count, 20, 300)), count // block, 1))
    resampled = values[(starts + np.arange(block)).reshape(len(starts), -1) % count]
    lowest = 1 / (resampled.shape[1] + 1)
    seen = np.quantile(np.quantile(resampled, 1 - max(alpha, lowest), axis=1, method="weibull"), SURE)
    # Where Phase I holds less than one excursion past the limit, the tail is continued as an exponential.
    top = np.sort(values)[-min(_TAIL_ROWS, count) :]
    return float(
        max(seen, np.quantile(values, 1 - alpha, method="weibull"))
        + (top.mean() - top[0]) * np.log(max(_EXCURSION_ROWS * lowest / alpha, 1))
    )


def glitches(values: Floats) -> Bools:
    """The few values, if any, that a gap sets apart from the tail of all the others.

    In a power-law tail, i · log(i-th largest / next) is exponential with one mean for every i.
    """
    count = min(len(values) // 10, 2000)
    top = -np.sort(-values)[: count + 1]
    if count < 8 or top[-1] <= 0:
        return np.zeros(len(values), np.bool_)
    spacings = -np.diff(np.log(top)) * np.arange(1, count + 1)
    usual = max(np.median(spacings) / np.log(2), 0.05)
    gaps = np.flatnonzero((spacings > usual * np.log(count / 2 / 0.01)) & (top[:-1] > 1.5 * top[1:]))
    gaps = gaps[gaps < count // 2]
    return values >= (top[gaps[-1]] if len(gaps) else np.inf)


def bootstrap_point(values: Floats, alpha: float) -> float:
    """The mean 1−α percentile over all resamples, computed exactly as a weighted sum of the sorted values."""
    count = len(values)
    rank = min(int(np.ceil((count + 1) * (1 - alpha))), count)
    return float(np.diff(scipy.special.betainc(rank, count - rank + 1, np.arange(count + 1) / count)) @ np.sort(values))


def bandwidth_of(values: Floats) -> tuple[float, str]:
    """The improved Sheather-Jones bandwidth (Botev, Grotowski and Kroese, 2010), and the name of the rule used."""
    spread, cells = values.std(ddof=1), 2**14
    try:
        with np.errstate(all="ignore"):
            from kde_diffusion import kde1d  # late, as it loads half of SciPy

            bandwidth = float(kde1d(values / spread, cells)[2] * spread)
        # On tied values it shrinks until every tie is a spike of its own.
        if bandwidth > 2 * np.ptp(values) / cells and len(np.unique(values.round(9))) > len(values) / 2:
            return bandwidth, "ISJ"
    except ValueError:
        pass
    quartiles = np.subtract(*np.quantile(values, [0.75, 0.25])) / 1.34
    return float(0.9 * min(spread, quartiles or spread) * len(values) ** -0.2), "Silverman's (ISJ did not converge)"


def kde_point(values: Floats, alpha: float) -> tuple[float, str]:
    if np.ptp(values) < 1e-12 * np.abs(values).max() + 1e-300:
        return float(values[0] * (1 + 1e-6) + 1e-12), "No KDE, since all values are equal"
    bandwidth, rule = bandwidth_of(values)

    def excess(limit: float) -> float:
        return float(scipy.special.ndtr((values - limit) / bandwidth).mean() - alpha)

    limit = scipy.optimize.brentq(
        excess, values.min() - bandwidth, values.max() + 10 * bandwidth, xtol=1e-12 * bandwidth
    )
    return float(limit), f"Gaussian KDE, {rule} bandwidth {bandwidth:.6g}"
