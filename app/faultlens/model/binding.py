"""From a table to a sample: columns bound, rows in time order, subgroups gathered."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import numpy as np
import polars as pl
from msgspec import Struct

from faultlens.arrays import Floats, Ints
from faultlens.baseline.rows import Sample
from faultlens.errors import quote
from faultlens.model.categories import Category
from faultlens.model.options import RoleOptions
from faultlens.model.report import Roles
from faultlens.model.state import number_runs
from faultlens.model.units import gather
from faultlens.tables.table import Table

_Cell = TypeVar("_Cell")


@dataclass(slots=True)
class BoundRows:
    sample: Sample
    rows: Ints | None  # for each verdict, its first row in the table; None if they are the table's rows in order
    run_names: list[str | None]
    level_texts: list[list[str | None]]  # these, `ids` and `times` are by table row
    ids: list[str | None] | None
    times: list[datetime | None] | None
    subgroup_names: list[str | None] | None
    members: Ints | None = None  # the table's rows in the subgroups' order
    origin: Ints | None = None  # if the table is one recipe's part of another, each row's place there
    recipes: list[str | None] | None = None  # by table row
    unseen_in: str | None = None  # the recipe column, if the model has no baseline for these rows

    def table_rows(self) -> Ints:
        """Each verdict's first row in the caller's table."""
        rows = np.arange(len(self.sample.runs)) if self.rows is None else self.rows
        return rows if self.origin is None else self.origin[rows]

    def by_verdict(self, cells: Sequence[_Cell]) -> Sequence[_Cell]:
        return cells if self.rows is None else [cells[row] for row in self.rows.tolist()]


def time_order(times: Sequence[datetime | None]) -> Ints:
    """A row without a time stays beside its neighbour. In a file that runs backwards, so do rows with equal times."""
    stamps = (
        pl.Series(times, dtype=pl.Datetime("us", "UTC"))
        .to_physical()
        .forward_fill()
        .backward_fill()
        .fill_null(0)
        .to_numpy()
    )
    steps = np.diff(stamps)
    if (steps < 0).sum() > (steps > 0).sum():
        return len(stamps) - 1 - np.argsort(stamps[::-1], kind="stable")
    return np.argsort(stamps, kind="stable")


def subgroup_names(table: Table, column: str) -> list[str | None]:
    names = table.texts(column)
    if None in names:
        raise table.cell_error(names.index(None), column, f"the cell is empty. Every row needs its {quote(column)}.")
    return names


class Binding(Struct, frozen=True):
    """The columns that a model reads."""

    numbers: tuple[str, ...]  # in the baseline's order
    categories: tuple[Category, ...]
    roles: Roles
    date_order: str | None  # Phase I's, for dates that leave it open

    def read(
        self,
        table: Table,
        asked: RoleOptions,
        in_time_order: bool,
        kept: Ints | None = None,
        values: Floats | None = None,
    ) -> BoundRows:
        """`kept` picks rows of the table; `values` stands in for its numbers."""
        self.roles.check_subgroups(asked)
        if self.categories:
            table.positions((*self.numbers, *(category.name for category in self.categories)))
        values = table.numbers(self.numbers) if values is None else values
        texts = [table.texts(category.name) for category in self.categories]
        levels = np.empty((table.height, len(texts)), np.int64)
        for column, category in enumerate(self.categories):
            levels[:, column] = category.codes(texts[column])
        id_column, time_column = self.roles.column(table, "id", asked), self.roles.column(table, "time", asked)
        times = table.times(time_column, self.date_order) if time_column else None
        run_column = self.roles.column(table, "run", asked)
        run_names, run_numbers = number_runs(table.texts(run_column) if run_column else None, table.height)

        sample, rows = Sample(values, levels, run_numbers), kept
        if times and in_time_order and table.height > 1:
            rows = time_order(times) if kept is None else kept[time_order([times[row] for row in kept.tolist()])]
        if rows is not None:
            sample = sample.take(rows)
        bound = BoundRows(sample, rows, run_names, texts, table.texts(id_column) if id_column else None, times, None)
        if self.roles.subgroup or self.roles.subgroup_size:
            self._gather(table, asked, bound)
        return bound

    def _gather(self, table: Table, asked: RoleOptions, bound: BoundRows) -> None:
        names = None
        if column := asked.subgroup or self.roles.subgroup:
            names = bound.by_verdict(subgroup_names(table, column))
        grouped = gather(bound.sample.values, bound.sample.runs, names, self.roles.subgroup_size)
        rows = np.arange(table.height) if bound.rows is None else bound.rows
        bound.rows, bound.members = rows[grouped.firsts], rows[grouped.members]
        bound.sample, bound.subgroup_names = grouped.sample, grouped.names
