"""Control limits from held-out rows, for data that theory does not describe.

A chart's values on the rows that it was fitted to run low, so a limit taken from them gives too many false alarms.

1. `robust_baseline` estimates without gross outliers, and with room for wander.
2. `make_folds` splits Phase I into stretches, and estimates such a baseline without each one.
3. `held_out_values` scores each stretch against the baseline that did not see it.
4. `with_held_out_limits` leaves out upsets, and takes the upper alpha point of the rest.

The rules are heuristics of ours.
"""

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats, Ints
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.covariance import whitening_of
from faultlens.baseline.estimate import gauge_steps, reestimate
from faultlens.baseline.rows import Rows, group_means
from faultlens.charts.chart import FAR_ALPHA, LARGEST_D, Chart, Fold, PhaseOne, Room
from faultlens.charts.tails import upper_point
from faultlens.phase1.assumptions import TEST_LEVEL
from faultlens.phase1.folds import FOLDS, assign_folds

_GROSS_RATIO = 3  # gross outliers lie this many times beyond a normal limit
_KEPT_SHARE = 0.95  # at least this share of rows is kept, so that a heavy tail is not cut away
_UPSET_RATIO = 15  # a serial value this many times the upper quartile is an upset, such as a start-up
_HABIT = 10  # upsets that come so many times in a run are part of normal running
_ROOM_FOR_TREND = 30.0  # in sd: a variable that only trended is left to `shift` and `wander`
_ROOM_FOR_RUNS = 0.02  # of the variance between runs, since the means of a few runs are correlated by chance

# Memory and work budgets.
MOST_CELLS, _FEWEST_FOLD_ROWS = 4_000_000, 2000
_MOST_SPACINGS = 2000
_TRIM_PASSES = 3


def glitches(values: Floats) -> Bools:
    """Mark the few values, if any, that a gap sets apart from the tail of all the others.

    In a power-law tail, the spacing i · log(i-th largest / next) is exponential with one mean for every i. A gap is a
    spacing too large for that mean, and wide in itself, among the values that trimming may leave out.
    """
    most = min(int((1 - _KEPT_SHARE) * len(values)), _MOST_SPACINGS)
    top = -np.sort(-values)[: 2 * most + 1]
    if most < 2 or top[-1] <= 0:
        return np.zeros(len(values), np.bool_)
    spacings = -np.diff(np.log(top)) * np.arange(1, len(top))
    is_gap = (spacings > np.median(spacings) / np.log(2) * np.log(most / TEST_LEVEL)) & (top[:-1] > 1.5 * top[1:])
    gaps = np.flatnonzero(is_gap[:most])
    return values >= (top[gaps[-1]] if len(gaps) else np.inf)


def _gross_outliers(rows: Rows) -> Bools:
    """Mark the few rows whose T² is far beyond any normal limit."""
    values = rows.baseline.t2(rows.deviations)[0]
    far = _GROSS_RATIO * scipy.special.chdtri(rows.baseline.free, TEST_LEVEL)
    return np.asarray(values > max(far, np.quantile(values, _KEPT_SHARE)))


def room_for_wander(deviations: Floats, runs: Ints) -> Room:
    """Return the variance to add to each free variable, in sd², for levels that Phase I has not shown it to keep.

    Each run is cut into stretches. A variable whose stretches differ has not settled, and relations that rest on its
    slow movement may be chance. The room grows with the cube of that share of its variance, so a steady variable gets
    next to none, and there is no threshold. Differences between runs get a little room for the same reason.
    """
    points = deviations[np.argsort(runs, kind="stable")]
    points = (points - np.median(points, axis=0)).clip(-(LARGEST_D**0.5), LARGEST_D**0.5)
    points -= points.mean(axis=0)
    sizes = np.unique(runs, return_counts=True)[1]
    stretches = np.concatenate(
        [np.bincount(np.arange(size) * min(FOLDS, size) // size) for size in sizes[:2000]] + [sizes[2000:]]
    )
    of_runs, of_stretches = (
        counts @ group_means(points, counts) ** 2 / np.maximum((points**2).sum(axis=0), 1e-12)
        for counts in (sizes, stretches)
    )
    within = (of_stretches - of_runs - (len(stretches) - len(sizes)) / len(points)).clip(0)
    trend = _ROOM_FOR_TREND**2 * within**3
    return Room(trend, trend + _ROOM_FOR_RUNS * of_runs * len(within) / (len(within) + len(sizes)))


def _gap_shares(rows: Rows) -> Floats:
    return np.asarray(np.isnan(rows.deviations[:, : rows.baseline.free]).mean(axis=0))


def robust_baseline(rows: Rows, steps: Floats, room: Room | None) -> Baseline:
    """Estimate the baseline without the gross outliers that would blunt it. `steps` are those of the gauges, in sd."""
    points, kept = rows.completed(), np.ones(len(rows.runs), np.bool_)
    baseline = reestimate(rows.baseline, points, steps, _gap_shares(rows))
    for _ in range(_TRIM_PASSES):
        if np.array_equal(now := ~_gross_outliers(rows.against(baseline)), kept):
            break
        kept, baseline = now, reestimate(rows.baseline, points[now], steps, _gap_shares(rows))
    if room is None:
        return baseline
    added = room.total * (rows.baseline.scale / baseline.scale)[: baseline.free] ** 2
    return replace(baseline, whitening=whitening_of(baseline.correlation + np.diag(added)), room=added)


def gauge_steps_of(rows: Rows) -> Floats:
    """Return the resolution of each free variable's gauge, in sd."""
    return gauge_steps((rows.values / rows.baseline.scale)[:, : rows.baseline.free])


def make_folds(phase1: PhaseOne, robust: bool) -> list[Fold]:
    """Split Phase I into folds, each with a baseline estimated from the others.

    Each fold is one stretch of every run, so scoring the folds in turn keeps a serial run in order.
    """
    rows, count = phase1.rows, len(phase1.rows.runs)
    if rows.subgroups is not None:
        # A subgroup's mean plays no part in the covariance, so there is little to hold out.
        return [Fold(rows, rows, np.arange(count))]
    places: Ints = np.arange(count)[-max(MOST_CELLS // rows.baseline.size, _FEWEST_FOLD_ROWS) :]
    folds, made = assign_folds(rows.runs[places], in_order=rows.baseline.serial), []
    steps = gauge_steps_of(rows)
    for fold in np.unique(folds):
        seen, unseen = rows.take(places[folds != fold]), rows.take(places[folds == fold])
        baseline = (
            robust_baseline(seen, steps, phase1.room)
            if robust
            else reestimate(rows.baseline, seen.completed(), steps, _gap_shares(seen))
        )
        made.append(Fold(seen.against(baseline), unseen.against(baseline), places[folds == fold]))
    return made


def held_out_values(chart: Chart, phase1: PhaseOne) -> Floats:
    """Score each Phase-I row with the chart as learned from the other folds, and return the (rows,) values.

    Each value is divided by its row's factor on the limit, so that rows with gaps compare with complete ones. A row
    that is in no fold, or cannot be scored, gets NaN.
    """
    values = np.full(len(phase1.rows.runs), np.nan)
    memory = np.zeros((phase1.rows.runs.max() + 1, chart.memory_size))
    for fold in phase1.folds:
        unseen = fold.unseen
        if chart.memory_size and unseen.subgroups is None:
            # Start-up rows and glitches are not normal running, and must not raise the limit of lasting changes.
            unseen = unseen._replace(scorable=unseen.scorable & ~_gross_outliers(unseen))
        reading = chart.prepare(fold.seen, phase1).score(unseen, memory)
        values[fold.places] = np.where(fold.unseen.scorable, reading.values / reading.limits, np.nan)
    return values


def with_held_out_limits(charts: list[Chart], alphas: list[float], phase1: PhaseOne) -> list[Chart]:
    """Return the charts with limits from their held-out values, each at its entry in `alphas`."""
    rows, serial = phase1.rows, phase1.rows.baseline.serial
    table = np.column_stack([held_out_values(chart, phase1) for chart in charts])
    held_out = ~np.isnan(table).all(axis=1)
    table, is_gross = np.nan_to_num(table[held_out]), _gross_outliers(rows)[held_out]
    memoryless, upsets = np.array([not chart.memory_size for chart in charts]), np.zeros(len(table), np.bool_)
    for values in table.T[memoryless]:
        # The ticks of a coarse gauge leave gaps too, so a glitch must also be far out.
        # A serial upset decays slowly, and so leaves no gap. It may also fill a whole fold, so a fifth is passed over.
        upsets |= (glitches(values) & is_gross) | (
            serial and values > _UPSET_RATIO * np.quantile(values, 1 - 1.25 / FOLDS)
        )
    if serial and np.diff(upsets.astype(np.int64)).clip(0).sum() >= _HABIT * len(np.unique(rows.runs)):
        upsets[:] = False
    whole, table, unit = table, table[~upsets], "subgroups" if rows.subgroups is not None else "held-out rows"
    basis = f"Upper tail of {len(table)} {unit}" + f" ({upsets.sum()} glitches and upsets left out)" * bool(
        upsets.any()
    )

    def limited(chart: Chart, values: Floats, alpha: float) -> Chart:
        limit = max(upper_point(values, alpha, serial or bool(chart.memory_size)), 1e-9) * (1 + 1e-9)
        # Room for wander makes Phase I's values small, and a limit from them alone would take that room back.
        exact = chart.with_exact_limit(phase1, alpha) if phase1.room is not None and not chart.memory_size else None
        return exact if exact and exact.limit > limit else chart.with_limit(limit, alpha, basis)

    if memoryless.all() and not serial:
        # Charts that signal on the same rows can each have more than their share.
        signals = table > [
            upper_point(values, 3 * alpha) for values, alpha in zip(table.T, np.clip(alphas, 0, 0.1), strict=True)
        ]
        alphas = [alpha * (signals.sum() + len(charts)) / (signals.any(axis=1).sum() + len(charts)) for alpha in alphas]
    fitted = []
    for chart, values, with_upsets, alpha in zip(charts, table.T, whole.T, alphas, strict=True):
        lone_limit = far_limit = None
        if not chart.memory_size:
            far_limit = limited(chart, with_upsets if serial else values, FAR_ALPHA).limit
            if serial and not memoryless.all():
                # A run's first row has no history, so the charts without memory share all of alpha there.
                lone_limit = limited(chart, values, alpha * phase1.options.alpha / np.dot(alphas, memoryless)).limit
        fitted.append(replace(limited(chart, values, alpha), lone_limit=lone_limit, far_limit=far_limit))
    return fitted
