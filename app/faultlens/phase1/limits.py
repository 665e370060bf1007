"""Limits from rows that the estimate did not see, for data that theory does not describe."""

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats, Ints
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.covariance import whitening_of
from faultlens.baseline.estimate import gauge_steps, reshaped
from faultlens.baseline.rows import Rows, group_means
from faultlens.charts.chart import Chart, Fold, PhaseOne
from faultlens.phase1.folds import assign_folds

_TAIL_ROWS = 12
_BLOCK_ROWS = 25
_EXCURSION_ROWS = 4  # serial values pass a limit about this many at a time
SURE = 0.9  # a limit for serial data is this likely to be high enough


def upper_point(values: Floats, alpha: float) -> float:
    """The value that a new one exceeds with probability alpha.

    A new value passes the k-th largest of n with probability k/(n+1), whatever their distribution.
    Beyond the second largest, the tail is continued as a power law, which errs on the high side.
    """
    rank = alpha * (len(values) + 1)
    if rank >= 2 or len(values) < 3:
        return float(np.quantile(values, 1 - alpha, method="weibull"))
    top = np.sort(values)[-max(min(_TAIL_ROWS, len(values) // 4), 2) - 1 :]
    top = top.clip(1e-3 * abs(top[-1]) + 1e-300)
    return float(top[-2] * min((2 / rank) ** np.log(top[1:] / top[0]).mean(), 1e6))


def serial_upper_point(values: Floats, alpha: float) -> float:
    """Neighbouring values count for less, so the limit is raised to the high end of a block bootstrap."""
    count, random = len(values), np.random.default_rng(0)
    block = min(_BLOCK_ROWS, max(count // 8, 1))
    starts = random.integers(0, count, (int(np.clip(3e6 // count, 20, 300)), count // block, 1))
    resampled = values[(starts + np.arange(block)).reshape(len(starts), -1) % count]
    lowest = 1 / (resampled.shape[1] + 1)
    seen = np.quantile(np.quantile(resampled, 1 - max(alpha, lowest), axis=1, method="weibull"), SURE)
    # Where Phase I holds less than one excursion past the limit, the tail is continued as an exponential.
    top = np.sort(values)[-min(_TAIL_ROWS, count) :]
    return float(
        max(seen, np.quantile(values, 1 - alpha, method="weibull"))
        + (top.mean() - top[0]) * np.log(max(_EXCURSION_ROWS * lowest / alpha, 1))
    )


def glitches(values: Floats) -> Bools:
    """The few values, if any, that a gap sets apart from the tail of all the others.

    In a power-law tail, i · log(i-th largest / next) is exponential with one mean for every i.
    """
    count = min(len(values) // 10, 2000)
    top = -np.sort(-values)[: count + 1]
    if count < 8 or top[-1] <= 0:
        return np.zeros(len(values), np.bool_)
    spacings = -np.diff(np.log(top)) * np.arange(1, count + 1)
    usual = max(np.median(spacings) / np.log(2), 0.05)
    gaps = np.flatnonzero((spacings > usual * np.log(count / 2 / 0.01)) & (top[:-1] > 1.5 * top[1:]))
    gaps = gaps[gaps < count // 2]
    return values >= (top[gaps[-1]] if len(gaps) else np.inf)


def bootstrap_point(values: Floats, alpha: float) -> float:
    """The mean 1−α percentile over all resamples, computed exactly as a weighted sum of the sorted values."""
    count = len(values)
    rank = min(int(np.ceil((count + 1) * (1 - alpha))), count)
    return float(np.diff(scipy.special.betainc(rank, count - rank + 1, np.arange(count + 1) / count)) @ np.sort(values))


def bandwidth_of(values: Floats) -> tuple[float, str]:
    """The improved Sheather-Jones bandwidth (Botev, Grotowski and Kroese, 2010), and the name of the rule used."""
    spread, cells = values.std(ddof=1), 2**14
    try:
        with np.errstate(all="ignore"):
            from kde_diffusion import kde1d  # late, as it loads half of SciPy

            bandwidth = float(kde1d(values / spread, cells)[2] * spread)
        # On tied values it shrinks until every tie is a spike of its own.
        if bandwidth > 2 * np.ptp(values) / cells and len(np.unique(values.round(9))) > len(values) / 2:
            return bandwidth, "ISJ"
    except ValueError:
        pass
    quartiles = np.subtract(*np.quantile(values, [0.75, 0.25])) / 1.34
    return float(0.9 * min(spread, quartiles or spread) * len(values) ** -0.2), "Silverman's (ISJ did not converge)"


def kde_point(values: Floats, alpha: float) -> tuple[float, str]:
    if np.ptp(values) < 1e-12 * np.abs(values).max() + 1e-300:
        return float(values[0] * (1 + 1e-6) + 1e-12), "No KDE, since all values are equal"
    bandwidth, rule = bandwidth_of(values)

    def excess(limit: float) -> float:
        return float(scipy.special.ndtr((values - limit) / bandwidth).mean() - alpha)

    limit = scipy.optimize.brentq(
        excess, values.min() - bandwidth, values.max() + 10 * bandwidth, xtol=1e-12 * bandwidth
    )
    return float(limit), f"Gaussian KDE, {rule} bandwidth {bandwidth:.6g}"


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
