"""Control limits from the data, for rows that theory does not describe.

A chart's values on the rows that it was fitted to run low, so a limit taken from them gives too many false alarms.
The default limit therefore comes from held-out rows, in three steps:

1. `make_folds` splits Phase I into stretches, and estimates a baseline without each one.
2. `held_out_values` scores each stretch against the baseline that did not see it.
3. `with_held_out_limits` drops glitches, and takes the upper alpha point of the remaining values. It uses
   `upper_point` for independent values, and `serial_upper_point` where each resembles the last.

`kde_limit` and `bootstrap_limit` serve the limit methods that a user can ask for by name. `trimmed_baseline` keeps
gross outliers out of the folds' estimates and the final one.

The kernel density limit is the published one. The rules for trimming, glitches, extrapolation and sharing alpha are
heuristics of ours.
"""

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats, Ints
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.covariance import whitening_of
from faultlens.baseline.estimate import gauge_steps, reestimate
from faultlens.baseline.rows import Rows, group_means
from faultlens.charts.chart import Chart, Fold, PhaseOne
from faultlens.phase1.folds import assign_folds

# The upper tail.
_TAIL_ROWS = 12  # the slope of an extrapolated tail is fitted to this many of the largest values
_TAIL_DIVISOR = 4  # but to no more than a quarter of the values, since the rest are not tail
_EXTRAPOLATED_RANK = 2  # the largest value alone is too erratic, so extrapolation starts at the second
_LEAST_TAIL_RATIO = 1e-3  # tail values are raised to this share of the largest, since the fit takes logarithms

# Serial values.
SURE = 0.9  # a limit for serial data is raised to this quantile of its bootstrap, to be likely high enough
_BLOCK_ROWS = 25  # the bootstrap draws blocks of this length, which keep neighbours together
_FEWEST_BLOCKS = 8  # a short Phase I gets shorter blocks, so that its resamples still differ
_EXCURSION_ROWS = 4  # serial values pass a limit about this many at a time
_UPSET_QUANTILE = 0.9  # an upset is measured against this quantile, which a short upset does not move
_UPSET_RATIO = 10  # a value this many times that quantile is an upset, not normal running

# Glitches.
_GLITCH_TAIL_DIVISOR = 10  # a gap is sought in the top tenth of the values
_FEWEST_SPACINGS = 8  # fewer spacings do not show what a usual one is
_LEAST_SPACING = 0.05  # ties can make the usual spacing 0, and then every step would be a gap
_GAP_TEST_LEVEL = 0.01  # the nominal chance that an unbroken power-law tail shows a gap
_GAP_RATIO = 1.5  # a gap must also be wide in itself, with the value above this many times the one below

# Trimming gross outliers.
_GROSS_ALPHA = 0.001  # gross outliers are measured against the χ² limit at this alpha
_GROSS_RATIO = 3  # and lie this many times beyond it, far outside the range of normal rows
_KEPT_SHARE = 0.95  # at least this share of rows is kept, so that a heavy tail is not cut away

# Variables that differ mostly between runs.
_RUNS_PER_VARIABLE = 10  # with more runs than this, chance links between their means are weak
_FEWEST_RUN_ROWS = 10  # the mean of a shorter run is mostly noise
_LARGEST_DEVIATION = 5  # in sd; values are clipped, so that a wild row does not move its run's mean
_BETWEEN_RUN_SHARE = 0.3  # a variable is loosened if this share of its variance lies between runs
_LOOSENING = 0.1  # it then gets up to this share of that variance as independent noise

# Charts that signal on the same rows.
_FEWEST_SIGNALS = 5  # their overlap is measured only if Phase I should hold this many signals
_OVERLAP_WIDENING = 3  # it is measured at this many times each alpha, which gives more signals to count
_LARGEST_OVERLAP_ALPHA = 0.1  # an alpha is capped here before that, to stay in the tail
_OVERLAP_POWER = 0.8  # the overlap at the true limits may be smaller, so not all of it is credited

# Memory and work budgets.
MOST_CELLS = 4_000_000  # more of Phase I than this adds little to a limit
_FEWEST_FOLD_ROWS = 2000  # but a wide table keeps this many rows
_BOOTSTRAP_CELLS = 3e6
_FEWEST_RESAMPLES, _MOST_RESAMPLES = 20, 300
_MOST_SPACINGS = 2000
_TRIM_PASSES = 3
_KDE_GRID = 2**14


def upper_point(values: Floats, alpha: float) -> float:
    """Estimate the point that a new value exceeds with probability alpha, from n independent values.

    A new value passes the k-th largest with probability k/(n+1), whatever their distribution. Beyond the second
    largest, the tail is continued as a power law, which errs on the high side.
    """
    rank = alpha * (len(values) + 1)
    if rank >= _EXTRAPOLATED_RANK or len(values) < 3:
        return float(np.quantile(values, 1 - alpha, method="weibull"))
    top = np.sort(values)[-max(min(_TAIL_ROWS, len(values) // _TAIL_DIVISOR), 2) - 1 :]
    top = top.clip(_LEAST_TAIL_RATIO * abs(top[-1]) + 1e-300)
    power = np.log(top[1:] / top[0]).mean()
    return float(top[-_EXTRAPOLATED_RANK] * min((_EXTRAPOLATED_RANK / rank) ** power, 1e6))


def serial_upper_point(values: Floats, alpha: float) -> float:
    """Estimate the same point from values in time order, each of which resembles the last.

    Such values say less than independent ones. The 1−α quantile is therefore taken in each resample of a circular
    block bootstrap, and the limit is raised to the SURE quantile of those.
    """
    count, random = len(values), np.random.default_rng(0)
    block = min(_BLOCK_ROWS, max(count // _FEWEST_BLOCKS, 1))
    resamples = int(np.clip(_BOOTSTRAP_CELLS // count, _FEWEST_RESAMPLES, _MOST_RESAMPLES))
    starts = random.integers(0, count, (resamples, count // block, 1))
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
    """Mark the few values, if any, that a gap sets apart from the tail of all the others.

    In a power-law tail, the spacing i · log(i-th largest / next) is exponential with one mean for every i. A gap is
    a spacing too large for that mean, in the upper half of the spacings examined.
    """
    count = min(len(values) // _GLITCH_TAIL_DIVISOR, _MOST_SPACINGS)
    top = -np.sort(-values)[: count + 1]
    if count < _FEWEST_SPACINGS or top[-1] <= 0:
        return np.zeros(len(values), np.bool_)
    spacings = -np.diff(np.log(top)) * np.arange(1, count + 1)
    usual = max(np.median(spacings) / np.log(2), _LEAST_SPACING)
    gaps = np.flatnonzero((spacings > usual * np.log(count / 2 / _GAP_TEST_LEVEL)) & (top[:-1] > _GAP_RATIO * top[1:]))
    gaps = gaps[gaps < count // 2]
    return values >= (top[gaps[-1]] if len(gaps) else np.inf)


def bootstrap_limit(values: Floats, alpha: float) -> float:
    """Return the mean of the 1−α percentile over all bootstrap resamples, without drawing any.

    The k-th smallest of a resample is at most the i-th smallest of the n values with probability I(i/n; k, n−k+1),
    the incomplete beta function. The mean is therefore a weighted sum of the sorted values.
    """
    count = len(values)
    rank = min(int(np.ceil((count + 1) * (1 - alpha))), count)
    return float(np.diff(scipy.special.betainc(rank, count - rank + 1, np.arange(count + 1) / count)) @ np.sort(values))


def bandwidth_of(values: Floats) -> tuple[float, str]:
    """Return the bandwidth for a Gaussian kernel density, and the name of the rule that gave it.

    The rule is the improved Sheather-Jones one (Botev, Grotowski and Kroese, 2010). That can fail on small or tied
    samples, which get Silverman's 0.9 · min(sd, IQR/1.34) · n^(−1/5).
    """
    spread, cells = values.std(ddof=1), _KDE_GRID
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


def kde_limit(values: Floats, alpha: float) -> tuple[float, str]:
    """Return the 1−α point of a Gaussian kernel density of the values (Ahsan and others, 2024), and its basis.

    With bandwidth h, it solves mean Φ((value − limit) / h) = α for the limit.
    """
    if np.ptp(values) < 1e-12 * np.abs(values).max() + 1e-300:
        return float(values[0] * (1 + 1e-6) + 1e-12), "No KDE, since all values are equal"
    bandwidth, rule = bandwidth_of(values)

    def excess(limit: float) -> float:
        return float(scipy.special.ndtr((values - limit) / bandwidth).mean() - alpha)

    limit = scipy.optimize.brentq(
        excess, values.min() - bandwidth, values.max() + 10 * bandwidth, xtol=1e-12 * bandwidth
    )
    return float(limit), f"Gaussian KDE, {rule} bandwidth {bandwidth:.6g}"


def _gross_outliers(rows: Rows) -> Bools:
    """Mark the few rows whose T² is far beyond any normal limit."""
    baseline = rows.baseline
    values = baseline.t2(rows.deviations)[0]
    far = _GROSS_RATIO * scipy.special.chdtri(baseline.free, _GROSS_ALPHA)
    return np.asarray(values > max(far, np.quantile(values, _KEPT_SHARE)))


def gauge_steps_of(rows: Rows) -> Floats:
    """Return the resolution of each free variable's gauge, in sd."""
    return gauge_steps(rows.deviations[:, : rows.baseline.free])


def _loosened(rows: Rows) -> Baseline:
    """Return the baseline with extra variance for the variables that differ mostly between a few runs.

    A few run means are correlated by chance, which makes such variables seem more tightly linked than they are.
    """
    baseline, sizes = rows.baseline, np.unique(rows.runs, return_counts=True)[1]
    if not 1 < len(sizes) <= _RUNS_PER_VARIABLE * baseline.free or np.median(sizes) < _FEWEST_RUN_ROWS:
        return baseline
    clipped = rows.completed().clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)
    run_means = group_means(clipped[np.argsort(rows.runs, kind="stable")], sizes)
    between = sizes @ run_means**2 / sizes.sum()
    apart = between > _BETWEEN_RUN_SHARE
    loose = baseline.correlation + np.diag(_LOOSENING * apart.sum() / (apart.sum() + len(sizes) - 1) * between * apart)
    stretch = np.sqrt(np.diag(loose))
    scale = np.concatenate([baseline.scale[: baseline.free] * stretch, baseline.scale[baseline.free :]])
    whitening = whitening_of(loose / np.outer(stretch, stretch))
    return (
        replace(baseline, scale=scale, whitening=whitening, relations=baseline.relations * stretch)
        if apart.any()
        else baseline
    )


def trimmed_baseline(rows: Rows, steps: Floats, again: bool = False) -> Baseline:
    """Estimate the baseline without the gross outliers that would blunt it, and loosen it for differing runs.

    `steps` comes from `gauge_steps_of`. With `again`, it is estimated from these rows even if none is an outlier.
    """
    points, kept = rows.completed(), np.ones(len(rows.runs), np.bool_)
    baseline = reestimate(rows.baseline, points, steps) if again else rows.baseline
    for _ in range(_TRIM_PASSES):
        if np.array_equal(now := ~_gross_outliers(rows.against(baseline)), kept):
            break
        kept, baseline = now, reestimate(rows.baseline, points[now], steps)
    return _loosened(rows.against(baseline))


def make_folds(rows: Rows, trim: bool) -> list[Fold]:
    """Split Phase I into folds, each with a baseline estimated from the others, and trimmed if `trim` is set.

    Each fold is one stretch of every run, so scoring the folds in turn keeps a serial run in order.
    """
    count = len(rows.runs)
    if rows.subgroups is not None:
        # A subgroup's mean plays no part in the covariance, so there is little to hold out.
        return [Fold(rows, rows, np.arange(count))]
    places: Ints = np.arange(count)[-max(MOST_CELLS // rows.baseline.size, _FEWEST_FOLD_ROWS) :]
    folds, made = assign_folds(rows.runs[places], in_order=rows.baseline.serial), []
    steps = gauge_steps_of(rows)
    for fold in np.unique(folds):
        seen, unseen = rows.take(places[folds != fold]), rows.take(places[folds == fold])
        baseline = (
            trimmed_baseline(seen, steps, again=True) if trim else reestimate(rows.baseline, seen.completed(), steps)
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
    rows = phase1.rows
    table = np.column_stack([held_out_values(chart, phase1) for chart in charts])
    table = table[np.argsort(rows.runs, kind="stable")]
    table = np.nan_to_num(table[~np.isnan(table).all(axis=1)])
    memoryless = np.array([not chart.memory_size for chart in charts])
    usual = ~np.any([glitches(values) for values in table.T[memoryless]] or [np.zeros(len(table), np.bool_)], axis=0)
    if rows.baseline.serial and memoryless.any():
        # Serial upsets come in runs, such as a start-up, whose slow decay leaves no gap.
        upset = _UPSET_RATIO * np.quantile(table[:, memoryless], _UPSET_QUANTILE, axis=0)
        usual &= (table[:, memoryless] <= upset).all(axis=1)
    table, shares = table[usual], np.array(alphas)
    dependent = ~memoryless | rows.baseline.serial

    def limits_at(alphas: Floats) -> Floats:
        points = (serial_upper_point if serial else upper_point for serial in dependent)
        return np.array([point(values, alpha) for point, values, alpha in zip(points, table.T, alphas, strict=True)])

    if len(charts) > 1 and not dependent.any() and shares.sum() * len(table) >= _FEWEST_SIGNALS:
        # Charts that signal on the same rows can each have more than their share.
        signals = table > limits_at(_OVERLAP_WIDENING * shares.clip(0, _LARGEST_OVERLAP_ALPHA))
        shares = shares * max(signals.sum() / max(signals.any(axis=1).sum(), 1), 1) ** _OVERLAP_POWER
    unit = "subgroups" if rows.subgroups is not None else "held-out rows"
    left_out = f" ({(~usual).sum()} glitches and upsets left out)" * (not usual.all())
    fitted = []
    for chart, values, limit, share, serial in zip(charts, table.T, limits_at(shares), shares, dependent, strict=True):
        raised = f", raised to the {SURE:.0%} point of a block bootstrap" * bool(serial)
        chart = chart.with_limit(
            max(limit, 1e-9) * (1 + 1e-9), share, f"Upper tail of {len(table)} {unit}{left_out}{raised}"
        )
        if rows.baseline.serial and not chart.memory_size and not memoryless.all():
            # A run's first row has no history, so the charts without memory share all of alpha there.
            lone = serial_upper_point(values, share * shares.sum() / shares[memoryless].sum())
            chart = replace(chart, lone_limit=min(lone, chart.limit))
        fitted.append(chart)
    return fitted
