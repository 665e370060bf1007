"""The limits that a user can ask for by name: from a kernel density, and from the bootstrap."""

import numpy as np
import scipy

from faultlens.arrays import Floats

_KDE_GRID = 2**14


def bootstrap_limit(values: Floats, alpha: float) -> float:
    """Return the mean of the 1−α percentile over all bootstrap resamples, without drawing any.

    The k-th smallest of a resample is at most the i-th smallest of the n values with probability I(i/n; k, n−k+1),
    the incomplete beta function. The mean is therefore a weighted sum of the sorted values.
    """
    count = len(values)
    rank = min(int(np.ceil((count + 1) * (1 - alpha))), count)
    return float(np.diff(scipy.special.betainc(rank, count - rank + 1, np.arange(count + 1) / count)) @ np.sort(values))


def bandwidth_of(values: Floats) -> tuple[float, str]:
    """Return the bandwidth for a Gaussian kernel density, and the name of the rule that gave it.

    The rule is the improved Sheather-Jones one (Botev, Grotowski and Kroese, 2010). That can fail on small or tied
    samples, which get Silverman's 0.9 · min(sd, IQR/1.34) · n^(−1/5).
    """
    spread, cells = values.std(ddof=1), _KDE_GRID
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


def kde_limit(values: Floats, alpha: float) -> tuple[float, str]:
    """Return the 1−α point of a Gaussian kernel density of the values (Ahsan and others, 2024), and its basis.

    With bandwidth h, it solves mean Φ((value − limit) / h) = α for the limit.
    """
    if np.ptp(values) < 1e-12 * np.abs(values).max() + 1e-300:
        return float(values[0] * (1 + 1e-6) + 1e-12), "No KDE, since all values are equal"
    bandwidth, rule = bandwidth_of(values)

    def excess(limit: float) -> float:
        return float(scipy.special.ndtr((values - limit) / bandwidth).mean() - alpha)

    limit = scipy.optimize.brentq(
        excess, values.min() - bandwidth, values.max() + 10 * bandwidth, xtol=1e-12 * bandwidth
    )
    return float(limit), f"Gaussian KDE, {rule} bandwidth {bandwidth:.6g}"
