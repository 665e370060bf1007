"""The default onset method finds when a series changed, and assumes no particular distribution.

Each verdict gives several signals: one for each variable's level, one for each variable's spread, and a few for all
of them together. Phase I's own ranks turn each into a standard normal score (see `reference`).

`scan` then weighs the hypothesis "this signal stepped just before this verdict" against no change, for every signal
and verdict, by its Bayes factor. Weighted by their priors and added over the signals, the factors give the
posterior of the start. Added over the starts too, they give the odds that anything changed. `summarise` turns the
posterior into a date and an interval, and `nature_of_change` says what changed.

One lasting change is assumed. The method, its priors and its thresholds are our heuristics.
"""

from typing import Literal, NamedTuple

import numpy as np

from faultlens.arrays import Floats, Ints
from faultlens.baseline.kernels import ram_terms
from faultlens.baseline.rows import Rows
from faultlens.charts.spread import scale_scores
from faultlens.onset.reference import ReferenceDistribution, blocks, normal_scores, signals_of

# The prior on what changed. The five shares add up to 1.
_ONE_LEVEL_SHARE = 0.25  # One variable's level moves.
_COMMON_LEVEL_SHARE = 0.1  # The variables move along their first principal axis.
_EVERY_LEVEL_SHARE = 0.1  # Every variable shifts a little, each its own way.
_ONE_SPREAD_SHARE = 0.45  # One variable's spread changes.
_COMMON_SPREAD_SHARE = 0.1  # The spread of all the variables changes.

# The prior on the size, direction and time of the change
_STEP_SIZES = np.array([0.4, 0.9, 2.0])  # A step may be small, middling or large, in sd of its signal.
_SIZE_TO_SPREAD = 3  # Each size is give or take a third, so that the three cover the sizes between them.
_EVERY_LEVEL_SD = 0.7  # Where every variable shifts, the shifts have this sd.
_RISING_SPREAD = 0.9  # A change in spread is usually a rise.
_RECENT_SHARE = 0.5  # People ask soon after a signal, so this share of the prior favours recent starts.

_LEVEL_DOUBT = 2  # The level before the change may miss Phase I's by this many times the variance of Phase I's mean.
_SHORT_SERIES = 10  # A series of no more verdicts than this is too short to estimate its own noise.
_INTERVAL = (0.04, 0.96)  # These quantiles are a little wide, since the interval promises at least 90%.

# Naming the change
_STRONG = 6.0  # Beyond this many sd the scan's ranks saturate, and cannot tell a shift from a stretch.
_CLEAR_SHIFT = 3  # In single rows a shift raises the scale scores too, so one of this many sd can overrule the scan.
_CLEAR_LOG_ODDS = 3  # Odds of about 20 to 1 count as clear evidence for a signal.
_SHARE_OF_STRETCH = 0.5  # If all the spread changed, the variables with over this share of the largest are named.
_SHARE_OF_EVIDENCE = 0.3  # Otherwise a further variable needs this share of the best log odds.

ChangeKind = Literal["mean", "variance"]


class Scan(NamedTuple):
    posterior: Floats  # (verdicts,): that each verdict is the first changed one, given a change
    changed: bool
    by_signal: Floats  # (signals,): the log odds of a change in each signal


def _level_gaps(scores: Floats, noise: Floats, doubt: Floats) -> tuple[Floats, Floats]:
    """Return, for a step before each verdict, the level after it less the level before, and that gap's variance.

    `scores` and both results are (verdicts, signals). `noise` is a score's variance, and `doubt` is the prior
    variance of the level before the step, which Phase I puts at 0. With k of the n verdicts before the step, that
    level has the posterior variance v = 1 / (1/doubt + k/noise), and

        gap = (mean of the later scores) − v · (sum of the earlier scores) / noise
        variance = noise / (n − k) + v.
    """
    count = len(scores)
    before, sums = np.arange(count)[:, None], np.cumsum(scores, axis=0) - scores
    level_variance = 1 / (1 / doubt + before / noise)
    gap = (scores.sum(axis=0) - sums) / (count - before) - level_variance * sums / noise
    return gap, noise / (count - before) + level_variance


def _log_factors(gap: Floats, variance: Floats, step: float, spread: float) -> Floats:
    """Return the log Bayes factor of a step of size `step`, give or take `spread`, against no step.

    It is log N(gap; step, variance + spread²) − log N(gap; 0, variance), where N is the normal density.
    """
    wider = variance + spread**2
    return np.asarray((gap**2 / variance - (gap - step) ** 2 / wider - np.log(wider / variance)) / 2)


def _log_step_factors(gap: Floats, variance: Floats, rising: Floats) -> Floats:
    """Return the log Bayes factor, (verdicts, signals), averaged over the step sizes and both directions.

    `rising`, (signals,), is the prior chance that each signal's step goes up.
    """
    steps = [(step, rising if step > 0 else 1 - rising) for step in (*_STEP_SIZES, *-_STEP_SIZES)]
    logs = np.array(
        [_log_factors(gap, variance, step, step / _SIZE_TO_SPREAD) + np.log(prior) for step, prior in steps]
    )
    largest = logs.max(axis=0)
    return np.asarray(largest + np.log(np.exp(np.maximum(logs - largest, -40)).sum(axis=0) / len(_STEP_SIZES)))


def _jitter(scores: Floats) -> Floats:
    """Estimate each signal's noise from the series itself, (signals,), as half the mean squared successive
    difference.

    A single step hardly affects this estimate. It is floored at Phase I's variance, which is 1.
    """
    if len(scores) <= _SHORT_SERIES:
        return np.ones(scores.shape[1])
    return np.asarray(np.maximum((np.diff(scores, axis=0) ** 2).mean(axis=0) / 2, 1))


def scan(series: Rows, usual: ReferenceDistribution) -> Scan:
    """Weigh a step in each signal before each verdict of one run, against the reference distribution `usual`.

    The evidence for start t is prior(t) · Σ share · Bayes factor, summed over the signals. Part of the prior on t
    is uniform, and the rest is in proportion to 1 / (the verdicts from t to the end). A missing value gets the
    score 0.
    """
    baseline, count, known = series.baseline, len(series.runs), usual.known
    signals = signals_of(series, usual.freedom, usual.leading)
    free, width = baseline.free, signals.shape[1]

    missing = np.isnan(series.deviations[:, :free]) | ~series.scorable[:, None]
    absent = np.column_stack([missing, missing.any(axis=1)] * 2)

    # Phase I's own rows fit their estimate a little better than new rows do.
    misfit = np.where(
        np.arange(width) > free, min(free / baseline.freedom, 1) * np.sqrt(max(baseline.group_size, 1)), 0
    )
    misfit[-1] *= np.sqrt(free)
    level_shares = np.append(np.full(free, _ONE_LEVEL_SHARE / free), _COMMON_LEVEL_SHARE)
    spread_shares = np.append(np.full(free, _ONE_SPREAD_SHARE / free), _COMMON_SPREAD_SHARE)
    shares = np.concatenate([level_shares, spread_shares])
    recent = 1 / np.arange(count, 0, -1)
    starts = np.log((1 - _RECENT_SHARE) / count + _RECENT_SHARE * recent / recent.sum())
    rising = np.where(np.arange(width) > free, _RISING_SPREAD, 0.5)
    evidence, by_signal = np.full(count, -np.inf), np.empty(width)
    for columns in blocks(count, width):
        scores = normal_scores(signals[:, columns], usual.ranks[columns])
        scores[absent[:, columns]] = 0
        long_run = usual.long_run_variance[columns]
        doubt = _LEVEL_DOUBT * long_run / known + misfit[columns] ** 2
        gap, variance = _level_gaps(scores, long_run * _jitter(scores), doubt)
        factors = _log_step_factors(gap, variance, rising[columns]) + np.log(shares[columns]) + starts[:, None]
        evidence = np.logaddexp(evidence, np.logaddexp.reduce(factors, axis=1))
        by_signal[columns] = np.logaddexp.reduce(factors, axis=0)
    if not usual.serial:
        # Every variable may also shift a little, each its own way.
        white, together = series.completed() @ baseline.whitening.T, starts.copy()
        for columns in blocks(count, free):
            scores = np.where(
                missing.any(axis=1, keepdims=True), 0, normal_scores(white[:, columns], usual.white_ranks[columns])
            )
            gap, variance = _level_gaps(scores, _jitter(scores), np.array([_LEVEL_DOUBT / known]))
            together += _log_factors(gap, variance, 0, _EVERY_LEVEL_SD).sum(axis=1)
        evidence = np.logaddexp(evidence, together + np.log(_EVERY_LEVEL_SHARE))
    total = np.logaddexp.reduce(evidence)
    return Scan(np.exp(evidence - total), bool(total > np.log(usual.decisive_odds)), by_signal)


def summarise(posterior: Floats) -> tuple[int, int, int]:
    """Return the posterior's median, which has the least absolute error, and the two ends of its interval."""
    places = np.searchsorted(np.cumsum(posterior), [0.5, *_INTERVAL])
    middle, low, high = places.clip(0, len(posterior) - 1).tolist()
    return middle, low, high


def nature_of_change(rows: Rows, start: int, found: Scan) -> tuple[ChangeKind, Ints]:
    """Say whether a shift or a stretch better explains the verdicts from `start`, and in which variables.

    The scan's odds decide, unless the change is so strong that its sizes in sd must be compared instead. A shift
    names the variables that stepwise RAM flags in the mean after the change. A stretch names those with the most
    evidence of a change in spread. The variable with the strongest evidence comes first.
    """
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
        is_shift = levels.max() >= spreads.max() or (
            rows.subgroups is None and shift.max() > max(stretch.max(), _CLEAR_SHIFT)
        )
    if is_shift:
        order = np.argsort(-shift, kind="stable")
        return "mean", order[flagged[0][order]] if flagged.any() else order[:1]
    if spreads[-1] > spreads[:-1].max() + _CLEAR_LOG_ODDS:
        named = max((stretch > _SHARE_OF_STRETCH * stretch.max()).sum(), 1)
        return "variance", np.argsort(-stretch, kind="stable")[:named]
    order = np.argsort(-spreads[:-1], kind="stable")
    needed = max(_CLEAR_LOG_ODDS, _SHARE_OF_EVIDENCE * spreads.max())
    return "variance", order[: 1 + (spreads[order[1:]] > needed).sum()]
