"""When a series changed, assuming no particular distribution.

Each verdict gives several signals: one for each variable's level, one for each variable's spread,
and a few for all of them together. Phase I's own ranks turn each into a standard normal score.
A step in any one signal, at any place, is then weighed by its Bayes factor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Floats
from faultlens.charts.rows import Rows, Sample, make_rows
from faultlens.charts.spread import scale_scores, tail_freedom
from faultlens.charts.traits import FEWEST_FOR_SHAPE, serial_correlation

DECISIVE_ODDS = 2.0  # unchanged series seldom reach even odds
_STEP_SIZES = np.array([0.4, 0.9, 2.0])  # in sd of a signal, each give or take a third
_RISING_SPREAD = 0.9  # the prior chance that a change in spread is a rise
_MOST_KNOTS = 2000
_BLOCK_CELLS = 100_000


class Scan(NamedTuple):
    posterior: Floats  # that each verdict is the first changed one, given a change
    changed: bool
    by_signal: Floats  # the log odds of a change in each signal


def _signals(rows: Rows, freedom: float, leading: Floats) -> Floats:
    """(verdicts, signals): each variable's z, the leading component, each variable's scale score, all spread."""
    baseline, points, scales = rows.baseline, rows.completed(), np.nan_to_num(scale_scores(rows, freedom))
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


class _Ranks(NamedTuple):
    """A signal's distinct values in Phase I, and the normal score of each."""

    knots: Floats
    scores: Floats

    @classmethod
    def of(cls, reference: Floats) -> "_Ranks":
        knots, counts = np.unique(reference, return_counts=True)
        scores = scipy.special.ndtri((np.cumsum(counts) - counts / 2) / len(reference))
        # Knots a few thousandths of an sd apart add nothing but memory.
        kept = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], _MOST_KNOTS)))
        return cls(knots, scores) if len(knots) <= _MOST_KNOTS else cls(knots[kept], scores[kept])


def _normal_scores(signals: Floats, ranks: Sequence[_Ranks]) -> Floats:
    within = np.column_stack([np.interp(signal, *own) for signal, own in zip(signals.T, ranks, strict=True)])
    low, high = np.array([(own.knots[0], own.knots[-1]) for own in ranks]).T
    # Beyond Phase I's range the score keeps rising, slowly, so that a large change still has a sharp start.
    beyond = (signals - signals.clip(low, high)) / np.maximum(high - low, 1e-12)
    return np.asarray(within + np.sign(beyond) * np.minimum(2 * np.log1p(np.abs(beyond)), 3))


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


def _blocks(count: int, width: int) -> list[slice]:
    step = max(_BLOCK_CELLS // count, 1)
    return [slice(start, start + step) for start in range(0, width, step)]


class Yardstick:
    """What Phase I says of each signal. `textbook` says that it passed for normal and independent."""

    def __init__(self, phase1: Rows, textbook: bool) -> None:
        baseline, known = phase1.baseline, int(phase1.scorable.sum())
        own_ranks = known >= (FEWEST_FOR_SHAPE if textbook else 15) and not baseline.shrunk
        reference = phase1 if own_ranks else _simulated(phase1)
        self.phase1, self.known, self.freedom = phase1, known, tail_freedom(reference)
        self.serial = baseline.serial or (known >= 15 and bool(serial_correlation(phase1)))
        self.leading = np.linalg.eigh(baseline.correlation)[1][:, -1]
        self.ranks = list(map(_Ranks.of, _signals(reference, self.freedom, self.leading)[reference.scorable].T))
        # Phase I gives only a rough measure of serial dependence, and a short one of anything.
        self.decisive_odds = DECISIVE_ODDS * (1 if known >= FEWEST_FOR_SHAPE and own_ranks and not self.serial else 4)
        self.memory, self.white_ranks = np.ones(len(self.ranks)), []
        if self.serial:
            past = _signals(phase1, self.freedom, self.leading)[phase1.scorable]
            for columns in _blocks(*past.shape):
                self.memory[columns] = _long_run_variance(_normal_scores(past[:, columns], self.ranks[columns]))
        else:
            self.white_ranks = list(map(_Ranks.of, baseline.whitening @ reference.completed()[reference.scorable].T))

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        rows = self.phase1.subgroups.values if self.phase1.subgroups else self.phase1.values
        return 3 * rows.nbytes + 3 * sum(own.knots.nbytes for own in self.ranks)


def scan(series: Rows, usual: Yardstick) -> Scan:
    baseline, count, known = series.baseline, len(series.runs), usual.known
    signals = _signals(series, usual.freedom, usual.leading)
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
    for columns in _blocks(count, width):
        scores, memory = _normal_scores(signals[:, columns], usual.ranks[columns]), usual.memory[columns]
        scores[absent[:, columns]] = 0
        gap, variance = _gaps(scores, memory * _jitter(scores), 2 * memory / known + misfit[columns] ** 2)
        factors = _log_step_factors(gap, variance, rising[columns]) + np.log(shares[columns]) + starts[:, None]
        evidence = np.logaddexp(evidence, np.logaddexp.reduce(factors, axis=1))
        by_signal[columns] = np.logaddexp.reduce(factors, axis=0)
    if not usual.serial:
        # Every variable may also shift a little, each its own way.
        white, together = series.completed() @ baseline.whitening.T, starts.copy()
        for columns in _blocks(count, free):
            scores = np.where(
                gaps.any(axis=1, keepdims=True), 0, _normal_scores(white[:, columns], usual.white_ranks[columns])
            )
            together += _log_factors(*_gaps(scores, _jitter(scores), np.array([2 / known])), 0, 0.7).sum(axis=1)
        evidence = np.logaddexp(evidence, together + np.log(0.1))
    total = np.logaddexp.reduce(evidence)
    return Scan(np.exp(evidence - total), bool(total > np.log(usual.decisive_odds)), by_signal)


def summarise(posterior: Floats) -> tuple[int, int, int]:
    """The median, which has the least absolute error, and a central 90% interval."""
    low, middle, high = np.searchsorted(np.cumsum(posterior), [0.04, 0.5, 0.96]).clip(0, len(posterior) - 1).tolist()
    return middle, low, high
