"""The one shape of a chart."""

from typing import ClassVar, Literal, NamedTuple, Self

from msgspec import Struct

from faultlens.arrays import Floats, Ints
from faultlens.charts.baseline import Baseline
from faultlens.charts.ram import Blame

LimitMethod = Literal["auto", "f"]


class Rows(NamedTuple):
    baseline: Baseline
    values: Floats  # (rows, variables), NaN where missing
    deviations: Floats
    runs: Ints  # each row's line in a chart's memory


class Reading(NamedTuple):
    values: Floats
    limits: Floats  # may depend on a row's gaps or its place in a run, never on the request's size


class PhaseOne(NamedTuple):
    """What a chart is fitted on."""

    rows: Rows
    held_out_t2: Floats | None  # where no exact distribution applies


class Chart(Struct, frozen=True, dict=True, tag_field="chart"):
    name: ClassVar[str]

    limit: float
    basis: str  # enough for a user to reproduce the limit

    @classmethod
    def fit(cls, phase1: PhaseOne, alpha: float, limit_method: LimitMethod) -> Self:
        raise NotImplementedError

    @property
    def memory_size(self) -> int:
        """How many numbers the chart carries from row to row within a run. They start at 0."""
        return 0

    def check(self, baseline: Baseline) -> None:
        """Raise ValueError unless the chart's arrays fit the baseline."""

    def score(self, rows: Rows, memory: Floats) -> Reading:
        """A value and a limit for each row. Updates `memory`, (runs, memory_size), in place."""
        raise NotImplementedError

    def explain(self, rows: Rows, reading: Reading, picked: Ints, blame: Blame) -> None:
        """Add to RAM's account of the `picked` rows what only this chart sees."""
