"""Defines the signals that a scan reads, and their reference distribution in Phase I.

A signal here is a series with one number for each verdict, such as a variable's level. Its ranks in Phase I map it
to a normal score, so that the scan can treat every signal as standard normal while the process is in control. The
constants are our heuristics.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Floats
from faultlens.baseline.rows import Rows, Sample, make_rows
from faultlens.charts.spread import scale_scores, tail_freedom
from faultlens.phase1.assumptions import serial_correlation

DECISIVE_ODDS = 2.0  # A change must be this much more likely than none. Unchanged series seldom get to even odds.
_ROUGH_REFERENCE_FACTOR = 4  # A serial or short Phase I is only a rough guide, so it takes this many times the odds.

_RELIABLE_ROWS = 100  # With fewer rows that passed for normal, their own ranks are a worse guide than normal ones.
_FEWEST_ROWS = 15  # A shorter Phase I is too short for ranks of its own, or for a test of serial correlation.
_SIMULATED_CELLS = 2_000_000  # This bounds the memory of a simulated Phase I.
_SIMULATED_VERDICTS = (200, 2000)  # Its length stays in this range, which is enough for ranks.

_MOST_KNOTS = 2000  # Knots a few thousandths of an sd apart add nothing but memory.
_TAIL_SLOPE = 2  # Beyond Phase I's range the score keeps rising, so that a large change still has a sharp start.
_LARGEST_TAIL = 3  # It rises by at most this much, so that one wild value cannot decide.

_ROWS_A_LAG, _MOST_LAGS = 8, 200  # The long-run variance uses only the lags that many pairs of rows support.
_EXCESS_FACTOR = 2  # Its excess over 1 is doubled, since a short Phase I understates it.

_BLOCK_CELLS = 100_000  # Signals are processed this many numbers at a time, which bounds the memory.


def signals_of(rows: Rows, freedom: float, leading: Floats) -> Floats:
    """Return the signals of each verdict, (verdicts, 2p + 2) for p free variables.

    The first p + 1 follow the level: each variable's signed RAM term z, then the projection on `leading`, the first
    principal axis. The other p + 1 follow the spread: each variable's scale score under a Student-t with `freedom`
    degrees of freedom, then their weighted sum.
    """
    baseline, points, scales = rows.baseline, rows.completed(), np.nan_to_num(scale_scores(rows, freedom))
    overall = scales @ np.sqrt(1 + np.diag(baseline.precision))
    return np.column_stack([baseline.z(points), points @ leading, scales, overall])


def _simulated(rows: Rows) -> Rows:
    """Draw normal rows from the baseline, to stand in for a Phase I that is too short to have ranks of its own."""
    baseline, size = rows.baseline, max(rows.baseline.group_size, 1)
    count = int(np.clip(_SIMULATED_CELLS // (size * baseline.size), *_SIMULATED_VERDICTS))
    noise = np.random.default_rng(0).standard_normal((count * size, baseline.free))
    values = np.tile(baseline.mean, (len(noise), 1))
    values[:, : baseline.free] += noise @ np.linalg.inv(baseline.whitening).T * baseline.scale[: baseline.free]
    sample = Sample.of(values, np.full(count, size) if baseline.group_size else None)
    return make_rows(
        replace(baseline, serial=False, drifting=(), surface=None, run_levels=None, prototypes=None), sample
    )


class _Ranks(NamedTuple):
    """Holds a signal's distinct values in Phase I, and the normal score of each.

    Among n values, the score is Φ⁻¹((the number below + half the number equal) / n).
    """

    knots: Floats
    scores: Floats

    @classmethod
    def of(cls, reference: Floats) -> "_Ranks":
        knots, counts = np.unique(reference, return_counts=True)
        scores = scipy.special.ndtri((np.cumsum(counts) - counts / 2) / len(reference))
        kept = np.unique(np.searchsorted(scores, np.linspace(scores[0], scores[-1], _MOST_KNOTS)))
        return cls(knots, scores) if len(knots) <= _MOST_KNOTS else cls(knots[kept], scores[kept])


def normal_scores(signals: Floats, ranks: Sequence[_Ranks]) -> Floats:
    """Map `signals`, (verdicts, signals), to normal scores of the same shape.

    Within Phase I's range the score is interpolated between the knots. Beyond it, the score grows with log(1 +
    excess / range), up to a cap.
    """
    within = np.column_stack([np.interp(signal, *table) for signal, table in zip(signals.T, ranks, strict=True)])
    low, high = np.array([(table.knots[0], table.knots[-1]) for table in ranks]).T
    beyond = (signals - signals.clip(low, high)) / np.maximum(high - low, 1e-12)
    return np.asarray(within + np.sign(beyond) * np.minimum(_TAIL_SLOPE * np.log1p(np.abs(beyond)), _LARGEST_TAIL))


def _long_run_variance(scores: Floats) -> Floats:
    """Estimate how much more a sum of serial `scores`, (verdicts, signals), varies than one of independent scores.

    With autocovariances γₖ up to lag L, Newey and West (1987) give 1 + 2 Σₖ (1 − k / (L + 1)) γₖ. We multiply the
    sum by _EXCESS_FACTOR, and floor the result, (signals,), at 1.
    """
    lags = min(len(scores) // _ROWS_A_LAG, _MOST_LAGS)
    power = np.abs(np.fft.rfft(scores - scores.mean(axis=0), 2 * len(scores), axis=0)) ** 2
    covariances = np.fft.irfft(power, axis=0)[1 : lags + 1] / len(scores)
    weights = 1 - np.arange(1, lags + 1) / (lags + 1)
    return np.asarray(np.maximum(1 + 2 * _EXCESS_FACTOR * weights @ covariances, 1))


def blocks(count: int, width: int) -> list[slice]:
    """Split the columns of a (count, width) array into slices of about _BLOCK_CELLS numbers."""
    step = max(_BLOCK_CELLS // count, 1)
    return [slice(start, start + step) for start in range(0, width, step)]


class ReferenceDistribution:
    """Describes how each signal behaves in Phase I. `textbook` says that it passed for normal and independent.

    - `known` is the number of Phase I's verdicts that could be scored.
    - `freedom` and `leading` are the arguments of `signals_of`.
    - `ranks` maps each signal to normal scores. `white_ranks` does so for each whitened variable, unless `serial`.
    - `long_run_variance`, (signals,), allows for serial correlation, and is 1 without it.
    - `decisive_odds` are the odds above which a scan reports a change.
    """

    def __init__(self, phase1: Rows, textbook: bool) -> None:
        baseline, known = phase1.baseline, int(phase1.scorable.sum())
        empirical = known >= (_RELIABLE_ROWS if textbook else _FEWEST_ROWS) and not baseline.shrunk
        reference = phase1 if empirical else _simulated(phase1)
        self.phase1, self.known, self.freedom = phase1, known, tail_freedom(reference)
        self.serial = baseline.serial or (known >= _FEWEST_ROWS and bool(serial_correlation(phase1)))
        self.leading = np.linalg.eigh(baseline.correlation)[1][:, -1]
        self.ranks = list(map(_Ranks.of, signals_of(reference, self.freedom, self.leading)[reference.scorable].T))
        reliable = known >= _RELIABLE_ROWS and empirical and not self.serial
        self.decisive_odds = DECISIVE_ODDS * (1 if reliable else _ROUGH_REFERENCE_FACTOR)
        self.long_run_variance, self.white_ranks = np.ones(len(self.ranks)), []
        if self.serial:
            past = signals_of(phase1, self.freedom, self.leading)[phase1.scorable]
            for columns in blocks(*past.shape):
                self.long_run_variance[columns] = _long_run_variance(
                    normal_scores(past[:, columns], self.ranks[columns])
                )
        else:
            self.white_ranks = list(map(_Ranks.of, baseline.whitening @ reference.completed()[reference.scorable].T))

    @property
    def size(self) -> int:
        """This is a rough count of the bytes that it holds, for a cache."""
        rows = self.phase1.subgroups.values if self.phase1.subgroups else self.phase1.values
        return 3 * rows.nbytes + 3 * sum(table.knots.nbytes for table in self.ranks)
