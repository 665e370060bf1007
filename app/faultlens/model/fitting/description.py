"""What the report says of each variable and mode."""

import numpy as np
from msgspec.structs import astuple

from faultlens.arrays import Floats
from faultlens.model.binding import Binding
from faultlens.model.report import Mode, Variable
from faultlens.phase1.design import Design


def _smallest_shifts(designed: Design) -> Floats:
    """For each number, the least that any chart or the cumulative sums notice. NaN if none of them can say."""
    baseline = designed.phase1.rows.baseline
    smallest = np.full(baseline.size, np.inf)
    for watcher in filter(None, (*designed.charts, designed.cusum)):
        if (shifts := watcher.noticeable(baseline)) is not None:
            np.minimum(smallest[: len(shifts)], shifts, out=smallest[: len(shifts)])
    return np.where(np.isfinite(smallest), smallest, np.nan)


def describe_variables(names: tuple[str, ...], binding: Binding, designed: Design) -> tuple[Variable, ...]:
    baseline = designed.phase1.rows.baseline
    described = {
        name: Variable(name, "categorical", None, None, False, levels)
        for name, levels in map(astuple, binding.categories)
    }
    means, sds = baseline.mean, baseline.scale
    if not baseline.is_constant:  # its own figures are then of what the prediction leaves
        rows = designed.phase1.rows
        values = rows.values if rows.subgroups is None else rows.subgroups.values
        means, sds = np.nanmean(values, axis=0), np.nanstd(values, axis=0, ddof=1)
    for at, (name, shift) in enumerate(zip(binding.numbers, _smallest_shifts(designed).tolist(), strict=True)):
        sd = float(sds[at]) if at < baseline.free else None
        noticed, codes = None if np.isnan(shift) else shift, binding.dead_codes.get(name, ())
        described[name] = Variable(name, "numeric", float(means[at]), sd, False, None, noticed, codes)
    return tuple(described[name] for name in names)


def describe_modes(binding: Binding, designed: Design) -> tuple[Mode, ...]:
    rows, modes = designed.phase1.rows, []
    for place, name in enumerate(rows.baseline.modes):
        values = np.ma.masked_invalid(rows.values[rows.points == place])
        means = {
            at: mean for at, mean in zip(binding.numbers, values.mean(axis=0).tolist(), strict=True) if mean is not None
        }
        modes.append(Mode(name, len(values), len(values) / len(rows.values), means))
    return tuple(modes)
