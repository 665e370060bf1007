"""The guard for a sensor that keeps sending one value, on single rows. It is a heuristic of ours."""

from collections.abc import Collection
from typing import ClassVar, Self

import numpy as np

from faultlens.arrays import Bools, Floats, Ints, kernel, require_floats
from faultlens.baseline.autocorrelation import ENOUGH_ROWS
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows
from faultlens.charts.chart import Chart, PhaseOne, Reading
from faultlens.charts.contributions import STUCK, Contributions

_PATIENCE = 3  # times the longest spell in Phase I
FEWEST_ROWS = 12  # a caller may well send a few rows twice
_RESTING_SHARE = 0.05  # a variable that stood still for this share of Phase I, such as a set point, does so by nature
_NEVER = 1e18


def longest_gaps(rows: Rows) -> Floats:
    """Return the most verdicts in a row that lack each number, and then each category."""
    gaps = np.concatenate([np.isnan(rows.values), rows.levels < 0], axis=1)
    longest = np.zeros(gaps.shape[1])
    for column in np.flatnonzero(gaps.any(axis=0)):
        longest[column] = np.diff(np.flatnonzero(~gaps[:, column]), prepend=-1, append=len(gaps)).max() - 1
    return longest


def longest_allowed(longest: Floats) -> Floats:
    """Return how many rows a repeat or a gap may last, given the longest of each variable in Phase I."""
    return np.maximum(_PATIENCE * longest, FEWEST_ROWS)


@kernel
def repeats(values: Floats, runs: Ints, used: Bools, allowed: Floats, memory: Floats) -> tuple[Floats, Floats]:
    """Return how many rows each value has lasted, over what is `allowed`: each row's largest, and (rows, k) of all.

    `memory` is (runs, 2k), the last values and then their counts. A gap or an unused row ends no spell.
    """
    width = len(allowed)
    largest, parts = np.zeros(len(values)), np.zeros((len(values), width))
    for row in range(len(runs)):
        run = runs[row]
        for j in range(width if used[row] else 0):
            value = values[row, j]
            if not np.isnan(value):
                count = memory[run, width + j] * (value == memory[run, j]) + 1
                memory[run, j], memory[run, width + j] = value, count
                parts[row, j] = count / allowed[j]
                largest[row] = max(largest[row], parts[row, j])
    return largest, parts


class Frozen(Chart, frozen=True, kw_only=True, tag="frozen"):
    """The longest that a variable has now had one value, over how long it may."""

    name: ClassVar[str] = "frozen"
    purpose: ClassVar[str] = "for a sensor that stops changing"
    is_guard: ClassVar[bool] = True
    watches_sensors: ClassVar[bool] = True

    allowed: Floats  # (free,), in rows

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        ones = np.ones(rows.baseline.free)
        longest = cls(allowed=ones).read(rows).parts
        assert longest is not None
        rests = (longest := longest.max(axis=0)) > max(_RESTING_SHARE * len(rows.runs), FEWEST_ROWS)
        # So does one that has the same value on most rows, such as a count of rare events.
        values = rows.values[-ENOUGH_ROWS:, : len(ones)]
        rests |= 2 * (values == np.sort(values, axis=0)[len(values) // 2]).sum(axis=0) > len(values)
        basis = f"{_PATIENCE} times each variable's longest repeat in Phase I, and at least {FEWEST_ROWS} rows"
        return cls(basis=basis, allowed=np.where(rests, _NEVER, longest_allowed(longest)))

    @classmethod
    def as_guard(cls, phase1: PhaseOne, chosen: Collection[type[Chart]]) -> Self | None:
        wanted = phase1.options.is_automatic and phase1.rows.subgroups is None
        return cls.prepare(phase1.rows, phase1) if wanted else None

    @property
    def memory_size(self) -> int:
        return 2 * len(self.allowed)

    def check(self, baseline: Baseline) -> None:
        require_floats(self.allowed, baseline.free, positive=True)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        largest, parts = repeats(rows.values, rows.runs, rows.scorable, self.allowed, memory)
        return Reading(largest, np.full(len(largest), self.limit), parts)

    def spells(self, reading: Reading) -> Floats:
        assert reading.parts is not None
        return np.asarray(super().spells(reading) * reading.parts * self.allowed).round()

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        assert reading.parts is not None
        if reading.values.max() > self.limit:
            parts = reading.parts[picked]
            contributions.add(parts > self.limit, parts * rows.baseline.limits[-1])
            contributions.marks[:, : parts.shape[1]][parts > self.limit] = STUCK
