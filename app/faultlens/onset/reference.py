"""The signals that a scan reads, and what Phase I says of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Floats
from faultlens.baseline.rows import Rows, Sample, make_rows
from faultlens.charts.spread import scale_scores, tail_freedom
from faultlens.phase1.assumptions import FEWEST_FOR_SHAPE, serial_correlation

DECISIVE_ODDS = 2.0  # unchanged series seldom reach even odds


_MOST_KNOTS = 2000


_BLOCK_CELLS = 100_000


def signals_of(rows: Rows, freedom: float, leading: Floats) -> Floats:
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


def normal_scores(signals: Floats, ranks: Sequence[_Ranks]) -> Floats:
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


def blocks(count: int, width: int) -> list[slice]:
    step = max(_BLOCK_CELLS // count, 1)
    return [slice(start, start + step) for start in range(0, width, step)]


class ReferenceDistribution:
    """What Phase I says of each signal. `textbook` says that it passed for normal and independent."""

    def __init__(self, phase1: Rows, textbook: bool) -> None:
        baseline, known = phase1.baseline, int(phase1.scorable.sum())
        own_ranks = known >= (FEWEST_FOR_SHAPE if textbook else 15) and not baseline.shrunk
        reference = phase1 if own_ranks else _simulated(phase1)
        self.phase1, self.known, self.freedom = phase1, known, tail_freedom(reference)
        self.serial = baseline.serial or (known >= 15 and bool(serial_correlation(phase1)))
        self.leading = np.linalg.eigh(baseline.correlation)[1][:, -1]
        self.ranks = list(map(_Ranks.of, signals_of(reference, self.freedom, self.leading)[reference.scorable].T))
        # Phase I gives only a rough measure of serial dependence, and a short one of anything.
        self.decisive_odds = DECISIVE_ODDS * (1 if known >= FEWEST_FOR_SHAPE and own_ranks and not self.serial else 4)
        self.memory, self.white_ranks = np.ones(len(self.ranks)), []
        if self.serial:
            past = signals_of(phase1, self.freedom, self.leading)[phase1.scorable]
            for columns in blocks(*past.shape):
                self.memory[columns] = _long_run_variance(normal_scores(past[:, columns], self.ranks[columns]))
        else:
            self.white_ranks = list(map(_Ranks.of, baseline.whitening @ reference.completed()[reference.scorable].T))

    @property
    def size(self) -> int:
        """Roughly, in bytes."""
        rows = self.phase1.subgroups.values if self.phase1.subgroups else self.phase1.values
        return 3 * rows.nbytes + 3 * sum(own.knots.nbytes for own in self.ranks)
