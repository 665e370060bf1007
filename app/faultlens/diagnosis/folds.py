"""Folds for cross-validation that keep neighbouring rows together."""

import numpy as np

from faultlens.arrays import Ints

FOLDS = 5


def assign_folds(classes: Ints, runs: Ints) -> Ints:
    """Each fold takes one stretch of every run of every label, so no fold loses a label or a setting."""
    folds = np.empty(len(classes), np.int64)
    groups = np.unique(np.column_stack([classes, runs]), axis=0, return_inverse=True)[1]
    order = np.argsort(groups, kind="stable")
    start = 0
    for rows in np.split(order, np.cumsum(np.bincount(groups))[:-1]):
        stretches = min(FOLDS, len(rows))
        folds[rows] = (start + np.arange(len(rows)) * stretches // len(rows)) % FOLDS
        start += stretches
    return folds
