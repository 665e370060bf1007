"""The one shape of a chart, and what it is fitted on."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats, Ints
from faultlens.baseline.baseline import Baseline
from faultlens.baseline.rows import Rows
from faultlens.charts.contributions import Contributions

LimitMethod = Literal["auto", "f", "kde", "bootstrap", "three_sigma"]


class ChartOptions(NamedTuple):
    """The user's options."""

    alpha: float
    charts: tuple[str, ...]  # empty: choose them
    limit_method: LimitMethod
    robust: bool | None
    components: int | None
    smoothing: float | None
    run_length: float | None


class Fold(NamedTuple):
    """Both parts are standardised against an estimate from the `seen` rows."""

    seen: Rows
    unseen: Rows
    places: Ints  # of the unseen rows in Phase I


@dataclass
class PhaseOne:
    rows: Rows
    options: ChartOptions
    folds: list[Fold]  # empty where limits come from theory
    shrunk_t2: Floats | None  # held-out T² of a shrunk baseline

    @cached_property
    def z_scales(self) -> Floats:
        """The sd of each variable's z on rows that the estimate did not see; 1 in theory."""
        z = [fold.unseen.baseline.z(fold.unseen.completed()) for fold in self.folds]
        return (
            np.sqrt(np.minimum(np.concatenate(z) ** 2, 25).mean(axis=0)).clip(0.3)
            if z
            else np.ones(self.rows.baseline.free)
        )


class Reading(NamedTuple):
    values: Floats
    limits: Floats  # may depend on a row's gaps or its place in a run, never on the request's size
    parts: Floats | None = None  # what `explain` needs, (rows, variables)
    lows: Floats | None = None  # lower limits, where there are any

    def signals(self) -> Bools:
        above = self.values > self.limits
        return above if self.lows is None else above | (self.values < self.lows)


class Chart(Struct, frozen=True, dict=True, tag_field="chart", kw_only=True):
    name: ClassVar[str]
    purpose: ClassVar[str]
    reads_levels: ClassVar[bool] = False
    needs_folds: ClassVar[bool] = False  # even where theory describes the rows
    options: ClassVar[tuple[str, ...]] = ()  # the fields of a Request that only some charts read
    for_rows: ClassVar[bool] = True
    for_subgroups: ClassVar[bool] = False

    limit: float = 1.0
    lone_limit: float | None = None  # for a row that begins a run, where charts with memory leave it their alpha
    alpha: float = 0.0  # its share of the model's
    exact: bool = False  # the limit is from theory
    basis: str = ""  # enough for a user to reproduce the limit

    @classmethod
    def prepare(cls, rows: Rows, phase1: PhaseOne) -> Self:
        """The statistic, learned from `rows` (Phase I or a part of it), with a limit of 1."""
        return cls()

    def with_exact_limit(self, phase1: PhaseOne, alpha: float) -> Self | None:
        """With the limit that theory gives for independent normal rows, if there is one."""
        return None

    def with_limit(self, limit: float, alpha: float, basis: str) -> Self:
        return replace(self, limit=float(limit), alpha=float(alpha), basis=f"{basis}, alpha {alpha:.4g}")

    def fitted_row_limits(self, phase1: PhaseOne) -> tuple[Floats, str] | None:
        """For an exact chart, the lower limits that suit Phase I's own rows, and their basis."""
        return None

    def held_out_in_theory(self, phase1: PhaseOne) -> Floats | None:
        """For an exact chart whose limit rests on held-out values of Phase I, those values."""
        return None

    @property
    def memory_size(self) -> int:
        """How many numbers the chart carries from row to row within a run. They start at 0."""
        return 0

    def check(self, baseline: Baseline) -> None:
        """Raise ValueError unless the chart's arrays fit the baseline."""

    def limits_for(self, rows: Rows) -> Floats:
        if rows.lone is None or self.lone_limit is None:
            return np.full(len(rows.runs), self.limit)
        return np.where(rows.lone, self.lone_limit, self.limit)

    def score(self, rows: Rows, memory: Floats) -> Reading:
        """A value and a limit for each row. Updates `memory`, (runs, memory_size), in place."""
        raise NotImplementedError

    def read(self, rows: Rows) -> Reading:
        """Score rows whose runs all begin here."""
        return self.score(rows, np.zeros((rows.runs.max() + 1, self.memory_size)))

    def explain(self, rows: Rows, reading: Reading, picked: Ints, contributions: Contributions) -> None:
        """Add to RAM's account of the `picked` rows what only this chart sees."""
