"""How much each row resembles the rows before it in its run."""

import numpy as np

from faultlens.arrays import Floats, Ints

ENOUGH_ROWS = 50_000


def by_run(columns: Floats, runs: Ints) -> tuple[Floats, Ints]:
    order = np.argsort(runs[-ENOUGH_ROWS:], kind="stable")
    return columns[-ENOUGH_ROWS:][order], runs[-ENOUGH_ROWS:][order]


def autocorrelation(columns: Floats, runs: Ints, lag: int) -> Floats:
    same = runs[lag:] == runs[:-lag]
    products = np.einsum("ij,ij->j", columns[lag:][same], columns[:-lag][same])
    return np.asarray(products / np.maximum((columns**2).sum(axis=0), 1e-12))
