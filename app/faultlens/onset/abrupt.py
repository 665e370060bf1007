"""Changes that need no statistics: a constant moves, a relation breaks, a new level appears, a drifting value jumps."""

from typing import NamedTuple

import numpy as np

from faultlens.arrays import Ints
from faultlens.baseline.categories import NEVER
from faultlens.baseline.rows import Rows

_SMALLEST_JUMP = 7.0  # in sd of a step


class Break(NamedTuple):
    start: int
    variables: Ints  # the categories come after the numbers


def first_break(rows: Rows, phase1: Rows) -> Break | None:
    baseline = rows.baseline
    new = [len(shares) - 1 if shares[-1] <= NEVER else -2 for shares in baseline.level_shares]
    broken = np.concatenate([np.abs(rows.deviations[:, baseline.free :]) > 0, rows.levels == new], axis=1)
    # From each row on, whether breaks are common enough to be a state, not a glitch.
    support = np.cumsum((broken - 0.25)[::-1], axis=0)[::-1]
    starts = {baseline.free + at: int(own.argmax()) for at, own in enumerate(support.T) if own.max() > 0}
    for column in baseline.drifting:
        steps, usual = (np.nan_to_num(part.deviations[:, column]) for part in (rows, phase1))
        at = int(np.abs(steps).argmax())
        # A spike comes straight back.
        if abs(steps[max(at - 1, 0) : at + 2].sum()) > max(_SMALLEST_JUMP, 1.5 * np.abs(usual).max()):
            starts[column] = at
    if not starts:
        return None
    start = min(starts.values())
    return Break(start, np.array([column for column, own in starts.items() if own == start]))
