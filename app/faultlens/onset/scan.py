"""When a series changed, assuming no particular distribution.

Each verdict gives several signals: one for each variable's level, one for each variable's spread,
and a few for all of them together. Phase I's own ranks turn each into a standard normal score.
A step in any one signal, at any place, is then weighed by its Bayes factor.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy import special

from faultlens.arrays import Floats
from faultlens.charts.rows import Rows, Sample, make_rows
from faultlens.charts.spread import scale_scores, tail_freedom
from faultlens.charts.traits import FEWEST_FOR_SHAPE, serial_correlation

DECISIVE_ODDS = 2.0  # unchanged series seldom reach even odds
_STEP_SIZES = np.array([0.4, 0.9, 2.0])  # in sd of a signal, each give or take a third
_RISING_SPREAD = 0.9  # the prior chance that a change in spread is a rise
_BLOCK_CELLS = 500_000


class Scan(NamedTuple):
    posterior: Floats  # that each verdict is the first changed one, given a change
    changed: bool
    by_signal: Floats  # the log odds of a change in each signal


def _signals(rows: Rows, freedom: float) -> Floats:
    """(verdicts, signals): each variable's z, the leading component, each variable's scale score, all spread."""
    baseline, points, scales = rows.baseline, rows.completed(), np.nan_to_num(scale_scores(rows, freedom))
    leading = np.linalg.eigh(baseline.correlation)[1][:, -1]
    overall = scales @ np.sqrt(1 + np.diag(baseline.precision))
    return np.column_stack([baseline.z(points), points @ leading, scales, overall])


def _simulated(rows: Rows) -> Rows:
    """Normal rows, to stand in for a Phase I that is too short to have ranks of its own."""
    baseline, size = rows.baseline, max(rows.baseline.group_size, 1)
    count = int(np.clip(2_000_000 // (size * baseline.size), 200, 2000))
    noise = np.random.default_rng(0).standard_normal((count * size, baseline.free))
    values = np.tile(baseline.mean, (len(noise), 1))
    values[:, : baseline.free] += noise @ np.linalg.inv(baseline.whitening).T * baseline.scale[: baseline.free]
    sample = Sample.of(values, np.full(count, size) if baseline.group_size else None)
    return make_rows(replace(baseline, serial=False, drifting=()), sample)


def _normal_scores(signal: Floats, reference: Floats) -> Floats:
    knots, counts = np.unique(reference, return_counts=True)
    scores = special.ndtri((np.cumsum(counts) - counts / 2) / len(reference))
    # Beyond Phase I's range the score keeps rising, slowly, so that a large change still has a sharp start.
    beyond = (signal - signal.clip(knots[0], knots[-1])) / max(knots[-1] - knots[0], 1e-12)
    return np.asarray(np.interp(signal, knots, scores) + np.sign(beyond) * np.minimum(2 * np.log1p(np.abs(beyond)), 3))


def _long_run_variance(scores: Floats) -> Floats:
    """How much more a sum of serial scores varies than one of independent ones (Newey and West, 1987).

    The excess is doubled, since a short Phase I understates it.
    """
    lags = min(len(scores) // 8, 200)
    power = np.abs(np.fft.rfft(scores - scores.mean(axis=0), 2 * len(scores), axis=0)) ** 2
    covariances = np.fft.irfft(power, axis=0)[1 : lags + 1] / len(scores)
    return np.asarray(np.maximum(1 + 4 * (1 - np.arange(1, lags + 1) / (lags + 1)) @ covariances, 1))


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


def _jitter(scores: Floats) -> Floats:
    """The series' own variance from one verdict to the next, where that is more than Phase I's."""
    if len(scores) <= 10:
        return np.ones(scores.shape[1])
    return np.asarray(np.maximum((np.diff(scores, axis=0) ** 2).mean(axis=0) / 2, 1))


def scan(series: Rows, phase1: Rows, textbook: bool) -> Scan:
    """`textbook` says that Phase I passed for normal and independent."""
    baseline, count, known = series.baseline, len(series.runs), int(phase1.scorable.sum())
    own_ranks = known >= (FEWEST_FOR_SHAPE if textbook else 15) and not baseline.shrunk
    serial = baseline.serial or (known >= 15 and bool(serial_correlation(phase1)))
    reference = phase1 if own_ranks else _simulated(series)
    freedom = tail_freedom(reference)
    usual, signals = _signals(reference, freedom)[reference.scorable], _signals(series, freedom)
    past = _signals(phase1, freedom)[phase1.scorable] if serial and not own_ranks else usual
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
    single, by_signal = np.full(count, -np.inf), np.full(width, -np.inf)
    for columns in np.array_split(np.arange(width), min(1 + count * width // _BLOCK_CELLS, width)):
        scores = np.column_stack([_normal_scores(signals[:, at], usual[:, at]) for at in columns])
        scores[absent[:, columns]] = 0
        memory = np.ones(len(columns))
        if serial:
            memory = _long_run_variance(np.column_stack([_normal_scores(past[:, at], usual[:, at]) for at in columns]))
        gap, variance = _gaps(scores, memory * _jitter(scores), 2 * memory / known + misfit[columns] ** 2)
        rising = np.where(columns > free, _RISING_SPREAD, 0.5)
        for step in (*_STEP_SIZES, *-_STEP_SIZES):
            prior = shares[columns] * (rising if step > 0 else 1 - rising) / len(_STEP_SIZES)
            factors = _log_factors(gap, variance, step, step / 3) + np.log(prior) + starts[:, None]
            single = np.logaddexp(single, special.logsumexp(factors, axis=1))
            by_signal[columns] = np.logaddexp(by_signal[columns], special.logsumexp(factors, axis=0))
    evidence = single
    if not serial:
        # Every variable may also shift a little, each its own way.
        white, whole, together = series.completed() @ baseline.whitening.T, ~gaps.any(axis=1), starts.copy()
        usual_white = reference.completed()[reference.scorable] @ baseline.whitening.T
        for at in range(free):
            scores = np.where(whole, _normal_scores(white[:, at], usual_white[:, at]), 0)[:, None]
            together += _log_factors(*_gaps(scores, _jitter(scores), np.array([2 / known])), 0, 0.7)[:, 0]
        evidence = np.logaddexp(single, together + np.log(0.1))
    # Phase I gives only a rough measure of serial dependence, and a short one of anything.
    changed = bool(
        special.logsumexp(evidence)
        > np.log(DECISIVE_ODDS * (1 if known >= FEWEST_FOR_SHAPE and own_ranks and not serial else 4))
    )
    return Scan(special.softmax(evidence), changed, by_signal)


def summarise(posterior: Floats) -> tuple[int, int, int]:
    """The median, which has the least absolute error, and a central 90% interval."""
    low, middle, high = np.searchsorted(np.cumsum(posterior), [0.04, 0.5, 0.96]).clip(0, len(posterior) - 1).tolist()
    return middle, low, high
