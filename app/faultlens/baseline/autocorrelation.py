"""How much each row resembles the rows before it in its run."""

import numpy as np

from faultlens.arrays import Floats, Ints

ENOUGH_ROWS = 50_000  # a work budget: the assumption checks read about this many rows at most


def by_run(columns: Floats, runs: Ints) -> tuple[Floats, Ints]:
    """Return the last ENOUGH_ROWS rows and their run numbers, sorted by run and in time order within each."""
    order = np.argsort(runs[-ENOUGH_ROWS:], kind="stable")
    return columns[-ENOUGH_ROWS:][order], runs[-ENOUGH_ROWS:][order]


def autocorrelation(columns: Floats, runs: Ints, lag: int) -> Floats:
    """Return each column's autocorrelation at this lag, Σ xₜxₜ₋ₖ / Σ xₜ², as (columns,).

    `columns` is (rows, columns), already centred and sorted by `by_run`. Pairs from different runs are left out.
    """
    same = runs[lag:] == runs[:-lag]
    products = np.einsum("ij,ij->j", columns[lag:][same], columns[:-lag][same])
    return np.asarray(products / np.maximum((columns**2).sum(axis=0), 1e-12))


def excess_variance(columns: Floats, runs: Ints, decay: float = 1.0) -> Floats:
    """Return how many times more a weighted mean of each column varies than one of independent rows would.

    The weights fall by `decay` a row. The factor is 1 + 2 Σ ρₖ decayᵏ over the first lags, in the triangular window of
    Newey and West (1987). What chance explains of the sum is taken off, so that independent rows nearly always get 1.
    """
    columns, runs = by_run(columns - columns.mean(axis=0), runs)
    lags = np.arange(1, int(np.sqrt(len(runs)) / 2) + 1)
    weights = 2 * (1 - lags / (len(lags) + 1)) * decay**lags
    excess = sum(
        (weight * autocorrelation(columns, runs, lag) for lag, weight in zip(lags.tolist(), weights, strict=True)),
        np.zeros(columns.shape[1]),
    )
    error = np.sqrt((weights**2).sum() / len(runs))
    common = excess.mean() * (excess.mean() > error / np.sqrt(len(excess)))
    return np.asarray(1 + np.maximum(common, excess - 2 * error))
