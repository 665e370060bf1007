"""Folds for cross-validation that keep neighbouring rows together."""

import numpy as np

from faultlens.arrays import Ints

FOLDS = 5  # each estimate still sees most of the rows, and each held-out stretch stays long


def assign_folds(*keys: Ints, in_order: bool = False) -> Ints:
    """Return each row's fold, giving each fold one stretch of every group of rows with equal keys.

    Each key is (rows,), such as the run or the label. Groups with fewer rows than folds take the folds in turn.
    With `in_order`, a group's earlier rows are always in earlier folds.
    """
    groups = np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1] if keys[1:] else keys[0]
    order = np.argsort(groups, kind="stable")
    sizes = np.unique(groups, return_counts=True)[1]
    stretches = np.minimum(sizes, FOLDS)
    firsts = (np.cumsum(stretches) - stretches) % FOLDS
    if in_order:
        firsts = np.minimum(firsts, FOLDS - stretches)
    places = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    folds = np.empty(len(groups), np.int64)
    folds[order] = (np.repeat(firsts, sizes) + places * np.repeat(stretches, sizes) // np.repeat(sizes, sizes)) % FOLDS
    return folds
