"""The pattern of an alarm's signals, and whether a different fault has broken it.

The signals are taken in blocks, and each block's median is compared with the pattern of those before. What a growth or
a fading of that pattern explains is no news. If RAM blames the rest on a variable that the signals flag, and it is far
beyond what earlier blocks left, another fault has begun. The rule is a heuristic of ours.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from faultlens.arrays import Bools, Floats
from faultlens.model.partition import Partition

BLOCK = 5  # signals; their median passes over a glitch of two
_CAUTION = 4.0  # each break multiplies the scatter by this, so that an upheaval does not break again and again
_NEWS = 3.0  # times the usual scatter, which is never taken as under one sd, or half of the largest variance
_LEARNING = 0.3  # the newest block's weight in the pattern, and twice its weight in the scatter
_LESSER_SHARE = 0.4  # a further variable is blamed if it moved this share as far as the first


def blamed(partition: Partition, change: Floats, first: int | None = None) -> dict[str, float]:
    """Return the variables that explain a change in the (free,) deviations, each with its signed z, largest first."""
    precision, found = partition.blame_precision.copy(), dict[str, float]()
    while len(found) < min(len(change), BLOCK):
        diagonal = np.diag(precision)
        z = np.where(diagonal > 1e-9, precision @ change / np.sqrt(diagonal.clip(1e-9)), 0)
        at = int(np.abs(z).argmax()) if found or first is None else first
        if found and abs(z[at]) <= max(_LESSER_SHARE * abs(next(iter(found.values()))), 0):
            break
        found[partition.variables[at]] = float(z[at])
        precision -= np.outer(precision[at], precision[at]) / precision[at, at]
    return found


class Break(NamedTuple):
    sequence: int  # the first signal of the new fault
    before: int  # the signal before it
    shifts: dict[str, float]  # as from `blamed`


class Pattern(Struct):
    scored_by: tuple[int, str | None]  # the version and the recipe, since deviations compare only within those
    sequences: list[int] = []  # of the last block and the unfinished one, as are `points`
    points: list[list[float]] = []
    flagged: list[int] = []  # the variables that the unfinished block's signals flag, with repeats
    center: list[float] = []
    scatter: list[float] = []  # the variance of each variable's z from block to block
    blocks: int = 0
    lead: list[float] = []  # the change that began the alarm, if that broke an earlier pattern

    def add(self, partition: Partition, sequence: int, deviations: Floats, flagged: Bools) -> Break | None:
        """Take in a signal. After a break, the pattern goes on as that of the new fault."""
        self.sequences.append(sequence)
        self.points.append(deviations.clip(-1e6, 1e6).tolist())
        self.flagged += flagged.nonzero()[0].tolist()
        if len(self.points) % BLOCK:
            return None
        points, sequences, precision = np.array(self.points), self.sequences, partition.blame_precision
        is_flagged = 2 * np.bincount(self.flagged, minlength=len(precision)) > BLOCK
        self.points, self.sequences, self.flagged = self.points[-BLOCK:], sequences[-BLOCK:], []
        self.blocks += 1
        median = np.sort(points[-BLOCK:], axis=0)[BLOCK // 2]
        if self.blocks == 1:
            sizes = np.abs((points - median) @ precision).max(axis=0) / np.sqrt(np.diag(precision))
            self.center, self.scatter = median.tolist(), (sizes**2 / 2).tolist()
            return None
        center, scatter = np.array(self.center), np.array(self.scatter)
        change, lead = median - center, np.array(self.lead or self.center)
        pull = precision @ lead
        news = change - lead * max(change @ pull / max(lead @ pull, 1e-12), -1)
        z = precision @ news / np.sqrt(np.diag(precision))
        # RAM spreads one variable's move over those that it is tied to, so the variable must have moved by itself too.
        moved = np.minimum(np.abs(z), np.abs(change) * np.sqrt(np.diag(precision)))
        usual = scatter.clip(max(1, scatter.max() / 2))
        ratios = moved / np.sqrt(usual) * (is_flagged & (z * change > 0) & (change * median > 0))
        if len(points) > BLOCK and ratios.max() > _NEWS:
            nearer = (points - (median + center) / 2) @ precision @ change
            start = 1 + int(np.sign(nearer).cumsum()[:-1].argmin())
            self.center, self.lead, self.points, self.sequences = median.tolist(), change.tolist(), [], []
            self.scatter = (scatter.clip(1) * _CAUTION).tolist()
            return Break(sequences[start], sequences[start - 1], blamed(partition, change, int(ratios.argmax())))
        has_jumped = (z**2 > _NEWS**2 * usual).any()
        self.center = (center + max(_LEARNING, 1 / self.blocks, has_jumped) * change).tolist()
        # A fault that only clears is no break, and must not hide the next one.
        squares = np.minimum(z**2, _CAUTION * _NEWS**2 * usual)
        self.scatter = (scatter + max(_LEARNING / 2, 1 / self.blocks) * (squares - scatter)).tolist()
        return None
