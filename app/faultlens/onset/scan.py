"""When a series changed, assuming no particular distribution.

Each verdict gives several signals: one for each variable's level, one for each variable's spread,
and a few for all of them together. Phase I's own ranks turn each into a standard normal score.
A step in any one signal, at any place, is then weighed by its Bayes factor.
"""

from typing import Literal, NamedTuple

import numpy as np

from faultlens.arrays import Floats, Ints
from faultlens.baseline.kernels import ram_terms
from faultlens.baseline.rows import Rows
from faultlens.charts.spread import scale_scores
from faultlens.onset.reference import ReferenceDistribution, blocks, normal_scores, signals_of

_STEP_SIZES = np.array([0.4, 0.9, 2.0])  # in sd of a signal, each give or take a third
_RISING_SPREAD = 0.9  # the prior chance that a change in spread is a rise


class Scan(NamedTuple):
    posterior: Floats  # that each verdict is the first changed one, given a change
    changed: bool
    by_signal: Floats  # the log odds of a change in each signal


def _gaps(scores: Floats, noise: Floats, doubt: Floats) -> tuple[Floats, Floats]:
    """For a step before each verdict: the level after it less the level before, and that gap's variance by chance.

    `doubt` is the variance of the level that Phase I leads one to expect.
    """
    count = len(scores)
    before, sums = np.arange(count)[:, None], np.cumsum(scores, axis=0) - scores
    level_variance = 1 / (1 / doubt + before / noise)
    gap = (scores.sum(axis=0) - sums) / (count - before) - level_variance * sums / noise
    return gap, noise / (count - before) + level_variance


def _log_factors(gap: Floats, variance: Floats, step: float, spread: float) -> Floats:
    """For a step of this size, give or take `spread`, against none."""
    wider = variance + spread**2
    return np.asarray((gap**2 / variance - (gap - step) ** 2 / wider - np.log(wider / variance)) / 2)


def _log_step_factors(gap: Floats, variance: Floats, rising: Floats) -> Floats:
    """For a step of any of the sizes. `rising` is each signal's prior chance that it goes up."""
    steps = [(step, rising if step > 0 else 1 - rising) for step in (*_STEP_SIZES, *-_STEP_SIZES)]
    logs = np.array([_log_factors(gap, variance, step, step / 3) + np.log(prior) for step, prior in steps])
    largest = logs.max(axis=0)
    return np.asarray(largest + np.log(np.exp(np.maximum(logs - largest, -40)).sum(axis=0) / len(_STEP_SIZES)))


def _jitter(scores: Floats) -> Floats:
    """The series' own variance from one verdict to the next, where that is more than Phase I's."""
    if len(scores) <= 10:
        return np.ones(scores.shape[1])
    return np.asarray(np.maximum((np.diff(scores, axis=0) ** 2).mean(axis=0) / 2, 1))


def scan(series: Rows, usual: ReferenceDistribution) -> Scan:
    baseline, count, known = series.baseline, len(series.runs), usual.known
    signals = signals_of(series, usual.freedom, usual.leading)
    free, width = baseline.free, signals.shape[1]

    gaps = np.isnan(series.deviations[:, :free]) | ~series.scorable[:, None]
    absent = np.column_stack([gaps, gaps.any(axis=1)] * 2)

    # Phase I's own rows fit their estimate a little better than new rows do.
    misfit = np.where(
        np.arange(width) > free, min(free / baseline.freedom, 1) * np.sqrt(max(baseline.group_size, 1)), 0
    )
    misfit[-1] *= np.sqrt(free)
    shares = np.concatenate([np.full(free, 0.25 / free), [0.1], np.full(free, 0.45 / free), [0.1]])
    # People ask soon after a signal, so half of the prior lies on recent starts.
    recent = 1 / np.arange(count, 0, -1)
    starts = np.log(0.5 / count + 0.5 * recent / recent.sum())
    rising = np.where(np.arange(width) > free, _RISING_SPREAD, 0.5)
    evidence, by_signal = np.full(count, -np.inf), np.empty(width)
    for columns in blocks(count, width):
        scores, memory = normal_scores(signals[:, columns], usual.ranks[columns]), usual.memory[columns]
        scores[absent[:, columns]] = 0
        gap, variance = _gaps(scores, memory * _jitter(scores), 2 * memory / known + misfit[columns] ** 2)
        factors = _log_step_factors(gap, variance, rising[columns]) + np.log(shares[columns]) + starts[:, None]
        evidence = np.logaddexp(evidence, np.logaddexp.reduce(factors, axis=1))
        by_signal[columns] = np.logaddexp.reduce(factors, axis=0)
    if not usual.serial:
        # Every variable may also shift a little, each its own way.
        white, together = series.completed() @ baseline.whitening.T, starts.copy()
        for columns in blocks(count, free):
            scores = np.where(
                gaps.any(axis=1, keepdims=True), 0, normal_scores(white[:, columns], usual.white_ranks[columns])
            )
            together += _log_factors(*_gaps(scores, _jitter(scores), np.array([2 / known])), 0, 0.7).sum(axis=1)
        evidence = np.logaddexp(evidence, together + np.log(0.1))
    total = np.logaddexp.reduce(evidence)
    return Scan(np.exp(evidence - total), bool(total > np.log(usual.decisive_odds)), by_signal)


def summarise(posterior: Floats) -> tuple[int, int, int]:
    """The median, which has the least absolute error, and a central 90% interval."""
    low, middle, high = np.searchsorted(np.cumsum(posterior), [0.04, 0.5, 0.96]).clip(0, len(posterior) - 1).tolist()
    return middle, low, high


ChangeKind = Literal["mean", "variance"]


_STRONG = 6.0  # in sd; beyond this the scan's ranks saturate, and cannot tell a shift from a stretch


def nature_of_change(rows: Rows, start: int, found: Scan) -> tuple[ChangeKind, Ints]:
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
