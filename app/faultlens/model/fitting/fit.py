"""From Phase-I rows to a model: one baseline, or one for each recipe."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Bools
from faultlens.errors import BadInputError, Notice, TooLargeError, quote
from faultlens.model.binding import time_order
from faultlens.model.bundle import AnyBundle, LabelledRows, RecipeBundle
from faultlens.model.categories import Category, level_key
from faultlens.model.fitting.columns import SPARSE, Columns, numeric_columns, spelled
from faultlens.model.fitting.exclusions import excluded_rows
from faultlens.model.fitting.partition import Fitted, fit_baseline, lone_time_column, survey_columns
from faultlens.model.options import FitOptions
from faultlens.model.recipe_report import joint_report
from faultlens.model.recipes import UNSEEN, Recipes, deal
from faultlens.model.report import Ignored
from faultlens.phase1.review import Trace
from faultlens.tables.limits import MAX_RECIPES
from faultlens.tables.picked import PickedRows, Picker
from faultlens.tables.table import Table
from faultlens.tables.times import date_order_of


def _recipe_column(table: Table, name: str) -> Category:
    texts = table.texts(name)
    if len(set(map(level_key, set(texts))) - {None}) > MAX_RECIPES:
        raise TooLargeError(f"Column {quote(name)} has more than the limit of {MAX_RECIPES} recipes. Is `by` right?")
    column = Category.of(name, texts)
    if not column.levels:
        raise BadInputError(f"Column {quote(name)} is empty. Name each row's recipe there, or leave out `by`.")
    return column


def _measured(table: Table, columns: Columns, rows: PickedRows, kept: Bools) -> Iterator[str]:
    """The columns that most of a recipe's rows have. One product may have a measurement that the others lack."""
    sparse = numeric_columns(rows, [column.name for column in columns.ignored if column.reason == SPARSE])
    for name in table.names:
        if name in columns.categories:
            present = np.array([level_key(text) is not None for text in rows.texts(name)])
        elif name in columns.numbers or name in sparse:
            present = ~np.isnan(sparse[name] if name in sparse else columns.numbers[name][rows.rows])
        else:
            continue
        if 2 * (present & kept).sum() >= kept.sum():
            yield name


def _fit_recipe(table: Table, rows: PickedRows, columns: Columns, kept: Bools, options: FitOptions) -> Fitted:
    """Its outliers and trace number the rows as the whole table does."""
    kept = kept[rows.rows]
    variables = tuple(_measured(table, columns, rows, kept))
    if not variables:
        raise BadInputError("Most of its values are missing.")
    names: Sequence[object] = rows.texts(options.id) if options.id else range(rows.height)
    own = {
        "variables": variables,
        "categorical": tuple(name for name in columns.categories if name in variables),
        "exclude": tuple(str(names[row]) for row in np.flatnonzero(~kept).tolist()),
    }
    bundle, trace = fit_baseline(rows, options.model_copy(update=own))
    report = bundle.model.report
    outliers = tuple(replace(outlier, row=int(rows.rows[outlier.row])) for outlier in report.phase1.outliers)
    reasons = {column.name: column.reason for column in columns.ignored} | {
        name: SPARSE for name in columns.monitored if name not in variables
    }
    ignored = tuple(Ignored(column.name, reasons.get(column.name, column.reason)) for column in report.ignored)
    report = replace(report, phase1=replace(report.phase1, outliers=outliers), ignored=ignored)
    return Fitted(
        replace(bundle, model=replace(bundle.model, report=report)), trace._replace(rows=rows.rows[trace.rows])
    )


def _fit_recipes(table: Table, options: FitOptions, by: str) -> tuple[RecipeBundle, dict[str | None, Trace]]:
    column, (columns, kept, *_) = _recipe_column(table, spelled(table, (by,))[0]), survey_columns(table, options)
    roles, picker = replace(columns.roles, time=lone_time_column(table, columns)), Picker(table)
    order = options.date_order or (date_order_of(table.texts(roles.time)) if roles.time else None)
    dealt = deal(
        picker, column, roles.run, time_order(picker.whole("times", roles.time, order)) if roles.time else None
    )
    common = options.model_copy(update={"by": None, "run": dealt.run_column, "time": roles.time, "date_order": order})

    fits, notices = {}, []
    for code, rows in dealt.tables.items():
        if code == UNSEEN:
            notices.append(Notice("no_recipe", f"Rows left out because they name no recipe: {rows.height}."))
            continue
        try:
            fits[column.levels[code]] = _fit_recipe(table, rows, columns, kept, common)
        except BadInputError as error:
            detail = f"The recipe {quote(column.levels[code])} has no baseline, so its rows will not be scored. {error}"
            notices.append(Notice("recipe_left_out", detail))
    if not fits:
        raise BadInputError(f"No recipe can be fitted. {notices[-1].detail}")

    column, models = Category(column.name, tuple(fits)), tuple(fit.bundle.model for fit in fits.values())
    monitored = {name for model in models for name in model.variables}
    ignored = tuple(entry for entry in columns.ignored if entry.name not in monitored)
    review = replace(models[0].report.phase1, excluded=excluded_rows(table, options))
    own = replace(models[0].report, roles=roles, ignored=ignored, phase1=review, warnings=tuple(notices))
    recipes = Recipes(column, models, joint_report(own, column.levels, models))
    bundle = RecipeBundle(recipes, tuple(fit.bundle.phase1 for fit in fits.values()), LabelledRows())
    return bundle, {name: fit.trace for name, fit in fits.items()}


def fit(table: Table, options: FitOptions) -> tuple[AnyBundle, dict[str | None, Trace]]:
    """With each recipe's Phase-I chart."""
    if options.by:
        return _fit_recipes(table, options, options.by)
    bundle, trace = fit_baseline(table, options)
    return bundle, {None: trace}
