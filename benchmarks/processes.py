"""Simulated in-control processes, for tests and benchmarks."""

import numpy as np
import polars as pl
from scipy import signal

LEVEL_SHARES = {"balanced": (0.3, 0.3, 0.4), "uneven": (0.1, 0.1, 0.8), "rare": (0.05, 0.05, 0.9)}


def frame(values):
    return pl.DataFrame(values, schema=[f"x{number}" for number in range(1, values.shape[1] + 1)], orient="row")


def correlated(random, rows, variables, correlation=0.5, shape="normal"):
    """Equal correlations. `t5` is multivariate Student-t, `skewed` mixes χ²(4) terms, `lognormal` is exp of normal."""
    if shape == "skewed":
        own, common = ((random.chisquare(4, (rows, width)) - 4) / np.sqrt(8) for width in (variables, 1))
    else:
        own, common = random.normal(size=(rows, variables)), random.normal(size=(rows, 1))
    values = np.sqrt(1 - correlation) * own + np.sqrt(correlation) * common
    if shape == "t5":
        return values * np.sqrt(3 / random.chisquare(5, (rows, 1)))
    return np.exp(values) if shape == "lognormal" else values


def mixed(random, rows, shares, attributes=3, correlation=0.0, shift=0.0):
    """The PCA-mix study's design: five normal numbers, and attributes with three levels."""
    levels = {f"c{number}": random.choice(list("abc"), rows, p=shares) for number in range(1, attributes + 1)}
    return frame(correlated(random, rows, 5, correlation) + shift).with_columns(**levels)


def autoregressive(random, rows, variables, coefficient):
    """AR(1) with unit variance."""
    shocks = correlated(random, rows + 200, variables) * np.sqrt(1 - coefficient**2)
    return signal.lfilter([1], [1, -coefficient], shocks, axis=0)[200:]


def stretched(random, subgroups, start, theta, shape="normal", size=12, variables=10):
    """The onset study's design: from subgroup `start`, the first variable's sd is `theta` times as large."""
    values = correlated(random, subgroups * size, variables, 0.5, shape)
    values[start * size :, 0] *= theta
    return frame(values)
