"""A model with one baseline for each recipe or product, and how a table's rows are dealt out to them."""

from typing import NamedTuple

import numpy as np

from faultlens.arrays import Ints, require
from faultlens.errors import NotFoundError, quote, quote_all
from faultlens.model.binding import time_order
from faultlens.model.categories import Category
from faultlens.model.options import RoleOptions
from faultlens.model.partition import Model
from faultlens.model.report import Report
from faultlens.tables.picked import PickedRows, Picker, Texts

UNSEEN = -1


class Recipes(NamedTuple):
    column: Category  # its levels are the recipes
    models: tuple[Model, ...]
    report: Report

    def check(self) -> None:
        require(self.models and len(self.models) == len(self.column.levels), "recipes")
        require(self.report.roles.by == self.column.name, "recipes")

    @property
    def date_order(self) -> str | None:
        return self.models[0].date_order

    def warm_up(self) -> None:
        for model in self.models:
            model.warm_up()

    def reader_of(self, code: int) -> Model:
        """The first baseline stands in for an unseen recipe's, to read and group its rows."""
        return self.models[0 if code == UNSEEN else code]

    def codes(self, texts: Texts) -> Ints:
        return recipe_codes(self.column, texts)


AnyModel = Model | Recipes


def recipe_codes(column: Category, texts: Texts) -> Ints:
    codes = column.codes(texts)
    return np.where(codes < len(column.levels), codes, UNSEEN)


def model_for(model: AnyModel, recipe: str | None) -> Model:
    if isinstance(model, Model):
        return model
    if (code := int(model.codes([recipe])[0])) == UNSEEN:
        wanted = "Name a recipe" if recipe is None else f"The model has no recipe {quote(recipe)}"
        raise NotFoundError(f"{wanted}. Its recipes are {quote_all(model.column.levels)}.")
    return model.models[code]


class Stretch(NamedTuple):
    """Consecutive rows of one recipe within a run."""

    run: str | None
    code: int


class Dealt(NamedTuple):
    tables: dict[int, PickedRows]  # by recipe code; in each, the run column holds a place in `stretches`
    stretches: list[Stretch]  # in time order
    run_column: str


def deal(picker: Picker, column: Category, run: str | None, order: Ints | None, blank: tuple[str, ...] = ()) -> Dealt:
    """`order` puts the rows in time order. The `blank` columns are emptied for recipes that are not in `column`."""
    height, codes = picker.table.height, recipe_codes(column, picker.whole("texts", column.name))
    runs, listed = picker.whole("texts", run) if run else [None] * height, codes.tolist()
    stretches: list[Stretch] = []
    latest: dict[str | None, tuple[int, str]] = {}
    names = [""] * height
    for row in range(height) if order is None else order.tolist():
        current = latest.get(runs[row])
        if current is None or current[0] != listed[row]:
            current = latest[runs[row]] = listed[row], str(len(stretches))
            stretches.append(Stretch(runs[row], listed[row]))
        names[row] = current[1]

    tables, run_column = {}, run or column.name
    for code in sorted(set(listed)):
        rows = np.flatnonzero(codes == code)
        replaced: dict[str, Texts] = dict.fromkeys(blank, [None] * len(rows)) if code == UNSEEN else {}
        tables[code] = picker.pick(rows, replaced | {run_column: [names[row] for row in rows.tolist()]})
    return Dealt(tables, stretches, run_column)


def deal_to(recipes: Recipes, picker: Picker, asked: RoleOptions) -> Dealt:
    first, table, roles = recipes.models[0], picker.table, recipes.report.roles
    time, order = roles.column(table, "time", asked), None
    if time and table.height > 1:
        order = time_order(picker.whole("times", time, first.date_order))
    return deal(picker, recipes.column, roles.column(table, "run", asked), order, first.variables)
