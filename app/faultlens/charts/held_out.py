"""Limits from rows that the estimate did not see, for data that theory does not describe."""

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats, Ints
from faultlens.charts.baseline import Baseline
from faultlens.charts.chart import Chart, Fold, PhaseOne
from faultlens.charts.covariance import whitening_of
from faultlens.charts.estimate import gauge_steps, reshaped
from faultlens.charts.folds import assign_folds
from faultlens.charts.quantiles import SURE, glitches, serial_upper_point, upper_point
from faultlens.charts.rows import Rows, group_means

MOST_CELLS = 4_000_000  # more rows than this add little to a limit


def _gross(rows: Rows) -> Bools:
    """At most 5% of the rows, far beyond any normal limit."""
    baseline = rows.baseline
    values = baseline.t2(rows.deviations)[0]
    return np.asarray(values > max(3 * scipy.special.chdtri(baseline.free, 0.001), np.quantile(values, 0.95)))


def steps_of(rows: Rows) -> Floats:
    return gauge_steps(rows.deviations[:, : rows.baseline.free])


def _loosened(rows: Rows) -> Baseline:
    """Variables that differ mostly between a few runs seem tightly linked by chance; this gives each some play."""
    baseline, sizes = rows.baseline, np.unique(rows.runs, return_counts=True)[1]
    if not 1 < len(sizes) <= 10 * baseline.free or np.median(sizes) < 10:
        return baseline
    levels = group_means(rows.completed().clip(-5, 5)[np.argsort(rows.runs, kind="stable")], sizes)
    between = sizes @ levels**2 / sizes.sum()
    apart = between > 0.3
    loose = baseline.correlation + np.diag(0.1 * apart.sum() / (apart.sum() + len(sizes) - 1) * between * apart)
    stretch = np.sqrt(np.diag(loose))
    scale = np.concatenate([baseline.scale[: baseline.free] * stretch, baseline.scale[baseline.free :]])
    whitening = whitening_of(loose / np.outer(stretch, stretch))
    return (
        replace(baseline, scale=scale, whitening=whitening, relations=baseline.relations * stretch)
        if apart.any()
        else baseline
    )


def trimmed(rows: Rows, steps: Floats, again: bool = False) -> Baseline:
    """The baseline without gross outliers, which would blunt it. `again` estimates it even if there are none."""
    points, kept = rows.completed(), np.ones(len(rows.runs), np.bool_)
    baseline = reshaped(rows.baseline, points, steps) if again else rows.baseline
    for _ in range(3):
        if np.array_equal(now := ~_gross(rows.against(baseline)), kept):
            break
        kept, baseline = now, reshaped(rows.baseline, points[now], steps)
    return _loosened(rows.against(baseline))


def make_folds(rows: Rows, trim: bool) -> list[Fold]:
    """Each fold is one stretch of every run, so taking them in turn keeps each run in order."""
    count = len(rows.runs)
    if rows.subgroups is not None:
        # A subgroup's mean plays no part in the covariance, so there is little to hold out.
        return [Fold(rows, rows, np.arange(count))]
    places: Ints = np.arange(count)[-max(MOST_CELLS // rows.baseline.size, 2000) :]
    folds, made = assign_folds(rows.runs[places], in_order=rows.baseline.serial), []
    steps = steps_of(rows)
    for fold in np.unique(folds):
        seen, unseen = rows.take(places[folds != fold]), rows.take(places[folds == fold])
        baseline = trimmed(seen, steps, again=True) if trim else reshaped(rows.baseline, seen.completed(), steps)
        made.append(Fold(seen.against(baseline), unseen.against(baseline), places[folds == fold]))
    return made


def held_out_values(chart: Chart, phase1: PhaseOne) -> Floats:
    """The chart's value over its limit's factor, in Phase I's order; NaN for rows in no fold."""
    values = np.full(len(phase1.rows.runs), np.nan)
    memory = np.zeros((phase1.rows.runs.max() + 1, chart.memory_size))
    for fold in phase1.folds:
        unseen = fold.unseen
        if chart.memory_size and unseen.subgroups is None:
            # Start-up rows and glitches are not normal running, and must not raise the limit of lasting changes.
            unseen = unseen._replace(scorable=unseen.scorable & ~_gross(unseen))
        reading = chart.prepare(fold.seen, phase1).score(unseen, memory)
        values[fold.places] = np.where(fold.unseen.scorable, reading.values / reading.limits, np.nan)
    return values


def with_held_out_limits(charts: list[Chart], alphas: list[float], phase1: PhaseOne) -> list[Chart]:
    rows = phase1.rows
    table = np.column_stack([held_out_values(chart, phase1) for chart in charts])
    table = table[np.argsort(rows.runs, kind="stable")]
    table = np.nan_to_num(table[~np.isnan(table).all(axis=1)])
    memoryless = np.array([not chart.memory_size for chart in charts])
    usual = ~np.any([glitches(values) for values in table.T[memoryless]] or [np.zeros(len(table), np.bool_)], axis=0)
    if rows.baseline.serial and memoryless.any():
        # Serial upsets come in runs, such as a start-up, whose slow decay leaves no gap.
        usual &= (table[:, memoryless] <= 10 * np.quantile(table[:, memoryless], 0.9, axis=0)).all(axis=1)
    table, shares = table[usual], np.array(alphas)
    dependent = ~memoryless | rows.baseline.serial

    def limits_at(alphas: Floats) -> Floats:
        points = (serial_upper_point if serial else upper_point for serial in dependent)
        return np.array([point(values, alpha) for point, values, alpha in zip(points, table.T, alphas, strict=True)])

    if len(charts) > 1 and not dependent.any() and shares.sum() * len(table) >= 5:
        # Charts that signal on the same rows can each have more than their share.
        signals = table > limits_at(3 * shares.clip(0, 0.1))
        shares = shares * max(signals.sum() / max(signals.any(axis=1).sum(), 1), 1) ** 0.8
    unit = "subgroups" if rows.subgroups is not None else "held-out rows"
    left_out = f" ({(~usual).sum()} glitches and upsets left out)" * (not usual.all())
    fitted = []
    for chart, values, limit, share, serial in zip(charts, table.T, limits_at(shares), shares, dependent, strict=True):
        raised = f", raised to the {SURE:.0%} point of a block bootstrap" * bool(serial)
        chart = chart.with_limit(
            max(limit, 1e-9) * (1 + 1e-9), share, f"Upper tail of {len(table)} {unit}{left_out}{raised}"
        )
        if rows.baseline.serial and not chart.memory_size and not memoryless.all():
            lone = serial_upper_point(values, share * shares.sum() / shares[memoryless].sum())
            chart = replace(chart, lone_limit=min(lone, chart.limit))
        fitted.append(chart)
    return fitted
