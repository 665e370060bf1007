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
