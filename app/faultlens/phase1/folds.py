"""Folds for cross-validation that keep neighbouring rows together."""

import numpy as np

from faultlens.arrays import Ints

FOLDS = 5


def assign_folds(*keys: Ints, in_order: bool = False) -> Ints:
    """Each fold takes one stretch of every group of rows with equal keys, such as a run or a label.

    Groups of fewer rows than folds are dealt round. With `in_order`, a group's earlier rows are
    always in earlier folds.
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
