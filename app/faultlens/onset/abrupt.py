"""Dates the changes that need no statistics, by heuristics of ours.

They are a constant that moves, a relation that breaks, a new level that appears and a slow variable that jumps.
"""

from typing import NamedTuple

import numpy as np

from faultlens.arrays import Floats, Ints
from faultlens.baseline.categories import UNSEEN_LEVEL_SHARE
from faultlens.baseline.rows import Rows

_LASTING_SHARE = 0.25  # Breaks in more than this share of the remaining rows are a state, not a glitch.
_SMALLEST_JUMP = 7.0  # A jump is over this many sd of a step, far beyond what noise gives.
_JUMP_MARGIN = 1.5  # It is also over this multiple of Phase I's largest step, since some variables jump in control.


class Break(NamedTuple):
    start: int
    variables: Ints  # the categories come after the numbers


def _steps(rows: Rows) -> Floats:
    """Return each free variable's changes from one scorable row to the next, with 0 between runs."""
    free, runs = rows.baseline.free, rows.runs[rows.scorable]
    values = rows.values if rows.baseline.drifting else rows.charted
    steps = np.nan_to_num(np.diff(values[rows.scorable, :free], axis=0)) * (runs[1:] == runs[:-1])[:, None]
    return np.asarray(steps) if len(steps) else np.zeros((1, free))


def first_break(rows: Rows, phase1: Rows) -> Break | None:
    """Find the earliest abrupt change in `rows`, or return None if there is none.

    A break starts at the row that maximises the sum of (broken − _LASTING_SHARE) from there to the end, if that sum
    is positive. A jump is a serial variable's largest step, if it is still large with the two steps beside it
    added.
    """
    baseline = rows.baseline
    new = [len(shares) - 1 if shares[-1] <= UNSEEN_LEVEL_SHARE else -2 for shares in baseline.level_shares]
    broken = np.concatenate([np.abs(rows.deviations[:, baseline.free :]) > 0, rows.levels == new], axis=1)
    support = np.cumsum((broken - _LASTING_SHARE)[::-1], axis=0)[::-1]
    starts = {baseline.free + at: int(sums.argmax()) for at, sums in enumerate(support.T) if sums.max() > 0}
    if baseline.serial and rows.scorable.sum() > 1:
        places, (steps, usual) = np.flatnonzero(rows.scorable)[1:], map(_steps, (rows, phase1))
        smallest = np.maximum(_SMALLEST_JUMP * usual.std(axis=0), _JUMP_MARGIN * np.abs(usual).max(axis=0))
        for column, at in enumerate(np.abs(steps).argmax(axis=0).tolist()):
            # A spike comes straight back.
            if abs(steps[max(at - 1, 0) : at + 2, column].sum()) > smallest[column]:
                starts[column] = int(places[at])
    if not starts:
        return None
    start = min(starts.values())
    return Break(start, np.array([column for column, row in starts.items() if row == start]))
