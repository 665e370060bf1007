"""What kind of change it was, and in which variables."""

from typing import Literal

import numpy as np

from faultlens.arrays import Ints
from faultlens.charts.rows import Rows
from faultlens.charts.spread import scale_scores
from faultlens.charts.sweep import ram_terms
from faultlens.onset.scan import Scan

Kind = Literal["mean", "variance"]


_STRONG = 6.0  # in sd; beyond this the scan's ranks saturate, and cannot tell a shift from a stretch


def nature_of_change(rows: Rows, start: int, found: Scan) -> tuple[Kind, Ints]:
    """Whether a shift or a stretch better explains the verdicts from `start`, and in which variables."""
    baseline, free = rows.baseline, rows.baseline.free
    after = np.flatnonzero(rows.scorable)[-max(int(rows.scorable[start:].sum()), 1) :]
    points = rows.completed()
    center = points[after].mean(axis=0)
    centered = rows if rows.subgroups else rows._replace(deviations=points - center)
    scores = np.nan_to_num(scale_scores(centered)[after])
    # Each is measured against the scatter after the change, so that a wide spread does not pass for a shift.
    stretch = np.abs(scores.sum(axis=0)) / np.sqrt(len(after) * np.maximum(scores.var(axis=0), 1))
    error = np.sqrt(1 / len(after) + max(baseline.group_size, 1) / baseline.rows)
    z, _, flagged = ram_terms(center[None] / error, baseline.whitening, baseline.precision, baseline.limits, True)
    if baseline.serial:
        # The mean of serial rows is hardly surer than one row, so only what stands out in one is named.
        flagged = ram_terms(center[None], baseline.whitening, baseline.precision, baseline.limits, True)[2]
    shift = np.abs(z[0]) / np.sqrt(np.maximum(baseline.z(points[after]).var(axis=0), 1))
    plain = np.abs(center) / error / np.sqrt(np.maximum(points[after].var(axis=0), 1))

    levels, spreads = found.by_signal[: free + 1], found.by_signal[free + 1 :]
    if max(shift.max(), plain.max(), stretch.max()) > _STRONG:
        is_shift = max(shift.max(), plain.max()) >= stretch.max()
    else:
        is_shift = levels.max() >= spreads.max() or (rows.subgroups is None and shift.max() > max(stretch.max(), 3))
    if is_shift:
        order = np.argsort(-shift, kind="stable")
        return "mean", order[flagged[0][order]] if flagged.any() else order[:1]
    if spreads[-1] > spreads[:-1].max() + 3:
        return "variance", np.argsort(-stretch, kind="stable")[: max((stretch > 0.5 * stretch.max()).sum(), 1)]
    order = np.argsort(-spreads[:-1], kind="stable")
    return "variance", order[: 1 + (spreads[order[1:]] > max(3, 0.3 * spreads.max())).sum()]
