"""The upper tail of a sample, from which every limit that is not exact is set."""

import numpy as np

from faultlens.arrays import Floats

TAIL_ROWS = 12  # the slope of a tail is fitted to this many of the largest values, or to a quarter if that is fewer
EXCURSION_ROWS = 4  # values that each resemble the last pass a limit about this many at a time


def _top(values: Floats) -> Floats:
    return np.sort(values)[-max(min(TAIL_ROWS, len(values) // 4), 2) - 1 :]


def tail_scale(values: Floats) -> float:
    """Return the mean excess of the largest values over the next one, which is an exponential tail's scale."""
    top = _top(values)
    return float((top - top[0]).sum() / max(len(top) - 1, 1))


def upper_point(values: Floats, alpha: float, serial: bool = False) -> float:
    """Estimate the point that a new value exceeds with probability alpha.

    A new value passes the k-th largest of n independent ones with probability k/(n+1), whatever their distribution.
    Past the second largest, the tail is continued as a power law (Hill, 1975), which errs on the high side.

    `serial` values come in excursions, of which Phase I holds few. Their rank is therefore lowered by a standard
    error of the count of excursions. Their top values belong to one excursion, so the tail goes on as an exponential.
    """
    rank = alpha * (len(values) + 1)
    if serial:
        rank /= 1 + np.sqrt(EXCURSION_ROWS / rank)
    if rank >= 2 or len(values) < 3:
        return float(np.quantile(values, 1 - min(rank / (len(values) + 1), 1), method="weibull"))
    top = _top(values)
    if serial:
        return float(top[-2] + tail_scale(values) * np.log(2 / rank))
    top = top.clip(1e-3 * abs(top[-1]) + 1e-300)
    return float(top[-2] * min((2 / rank) ** np.log(top[1:] / top[0]).mean(), 1e6))
