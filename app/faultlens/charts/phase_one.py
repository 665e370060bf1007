"""From a sample to a baseline and its standardised rows."""

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Ints
from faultlens.charts.chart import PhaseOne, Request
from faultlens.charts.estimate import estimate_baseline
from faultlens.charts.levels import level_shares
from faultlens.charts.rows import Sample, follow_runs, group_means, make_rows


def estimate_phase_one(
    sample: Sample, levels: list[int], request: Request, drifting: Ints | None = None
) -> tuple[PhaseOne, Ints]:
    """`drifting` is given for serial rows, and names columns of the sample."""
    values, sizes = sample.values, sample.sizes
    if sizes is not None:
        values = values - np.repeat(group_means(values, sizes), sizes, axis=0) + np.nanmean(values, axis=0)
    elif drifting is not None and len(drifting):
        values, lone = follow_runs(values, sample.runs, drifting, np.zeros((sample.runs.max() + 1, 1 + len(drifting))))
        values = values[~lone]
    baseline, order, shrunk_t2 = estimate_baseline(values, request.alpha, 1 if sizes is None else len(sizes))
    baseline = replace(
        baseline,
        level_shares=tuple(map(level_shares, sample.levels.T, levels)),
        serial=drifting is not None,
        drifting=() if drifting is None else tuple(np.flatnonzero(np.isin(order, drifting)).tolist()),
        group_size=0 if sizes is None else int(np.bincount(sizes).argmax()),
    )
    in_order = np.array_equal(order, np.arange(len(order)))
    rows = make_rows(baseline, sample if in_order else sample._replace(values=sample.values.take(order, axis=1)))
    return PhaseOne(rows, request, [], shrunk_t2), order
