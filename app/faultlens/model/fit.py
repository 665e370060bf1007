"""From Phase-I rows to a model."""

from collections.abc import Sequence

import numpy as np

from faultlens.arrays import Bools, Floats
from faultlens.charts.baseline import Baseline
from faultlens.charts.chart import PhaseOne, Rows
from faultlens.charts.estimate import estimate_baseline
from faultlens.charts.selection import fit_charts
from faultlens.diagnosis.labels import label_key
from faultlens.errors import BadInputError, Notice, quote, quote_all
from faultlens.model.bundle import Bundle, LabelledRows, PhaseOneRows
from faultlens.model.columns import UNWANTED, Columns, choose_columns, numeric_columns, spelled
from faultlens.model.model import Model
from faultlens.model.named_rows import NamedRows
from faultlens.model.options import FitOptions
from faultlens.model.report import ChartLimit, Report, Setting, Variable
from faultlens.model.review import fit_notices, review_rows
from faultlens.model.sheet import departures, resolve_settings
from faultlens.model.state import number_runs
from faultlens.names import key
from faultlens.tables.options import ReadOptions
from faultlens.tables.table import Table


def _excluded_rows(table: Table, options: FitOptions, ids: Sequence[str | None] | None) -> tuple[int, ...]:
    wanted = {text.strip() for text in options.exclude}
    if ids is not None:
        if unknown := wanted - set(ids):
            raise BadInputError(
                f"`exclude` names {quote_all(sorted(unknown))}, which is no value of {quote(options.id)}."
            )
        return tuple(row for row, text in enumerate(ids) if text in wanted)
    for text in sorted(wanted):
        if not (text.isdecimal() and len(text) < 10 and int(text) < table.height):
            raise BadInputError(
                f"`exclude` names {quote(text)}, but the rows are numbered 0 to {table.height - 1}. "
                "Repeat the option for each row, or add id=COLUMN to exclude by id."
            )
    return tuple(sorted({int(text) for text in wanted}))


def _leave_out(kept: Bools, unfit: Bools, table: Table, code: str, why: str) -> list[Notice]:
    rows = np.flatnonzero(kept & unfit)
    kept[rows] = False
    places = ", ".join(table.place(row).lower() for row in rows[:5]) + ", ..." * (len(rows) > 5)
    return [Notice(code, f"Rows left out because {why}: {len(rows)} ({places}).")] if len(rows) else []


def _settings(table: Table, options: FitOptions, kept: Bools) -> tuple[tuple[Setting, ...], dict[str, Floats]]:
    named = (*options.parameters, *(entry.rpartition(":")[0] for entry in options.nominal))
    present = spelled(table, tuple(name for name in named if table.find(name)))
    columns = {name: table.numbers((name,))[:, 0] for name in present}
    return resolve_settings(options, (), {name: values[kept] for name, values in columns.items()}), columns


def _check_one_period(table: Table, kept: Bools) -> None:
    labels = {label_key(text) for text, keep in zip(table.texts("label"), kept, strict=True) if text and keep}
    if len(labels) > 1:
        raise BadInputError(
            f"The rows carry several labels ({quote_all(sorted(labels), 4)}), but Phase I must be one good "
            "period. Post faults to `train`, or add ignore=label if all these rows are good."
        )


def _drop_unfit_rows(
    table: Table, kept: Bools, columns: Columns, settings: tuple[Setting, ...], logged: dict[str, Floats]
) -> list[Notice]:
    notices = []
    if settings := tuple(setting for setting in settings if setting.name in logged):
        signs = departures(np.column_stack([logged[setting.name] for setting in settings]), settings)
        off_nominal = np.nansum(np.abs(signs), axis=1) > 0
        notices += _leave_out(kept, off_nominal, table, "off_nominal_rows", "a setting is not nominal")
    gaps = np.asarray(sum(np.isnan(values).astype(np.int16) for values in columns.monitored.values()))
    return notices + _leave_out(kept, 2 * gaps > len(columns.monitored), table, "empty_rows", "most values are missing")


def _rows_to_keep(table: Table, columns: Columns, logged: dict[str, Floats], options: FitOptions) -> PhaseOneRows:
    # A later `train` may name an unwanted column as a setting, and needs its Phase-I value.
    unwanted = numeric_columns(table, [column.name for column in columns.ignored if column.reason in UNWANTED])
    numbers = columns.monitored | logged | unwanted
    texts = {name: tuple(table.texts(name)) for name in (columns.roles.id, columns.roles.run) if name}
    skipped = {*ReadOptions.model_fields, "activate", "time", "ignore"}
    return PhaseOneRows(NamedRows.of(numbers, texts), options.model_dump(mode="json", exclude=skipped))


def _describe(names: tuple[str, ...], variables: tuple[str, ...], baseline: Baseline) -> tuple[Variable, ...]:
    places = {name: place for place, name in enumerate(variables)}
    return tuple(
        Variable(
            name,
            "numeric",
            float(baseline.mean[at]),
            float(baseline.scale[at]) if at < baseline.free else None,
        )
        for name, at in zip(names, map(places.__getitem__, names), strict=True)
    )


def fit(table: Table, options: FitOptions) -> Bundle:
    ids = table.texts(options.id) if options.id else None
    excluded = _excluded_rows(table, options, ids)
    kept = np.ones(table.height, np.bool_)
    kept[list(excluded)] = False
    if not kept.any():
        raise BadInputError("`exclude` leaves no rows. Exclude fewer.")
    if table.find("label") and not options.variables and "label" not in map(key, options.ignore):
        _check_one_period(table, kept)
    settings, logged = _settings(table, options, kept)
    columns = choose_columns(table, options, list(logged), kept)
    if columns.roles.time:
        table.times(columns.roles.time)
    notices = [*table.source.notices, *_drop_unfit_rows(table, kept, columns, settings, logged)]
    stored = _rows_to_keep(table, columns, logged, options)

    # Sorted, so that the order of a file's columns changes nothing.
    names = sorted(columns.monitored, key=lambda name: (key(name), name))
    values = stored.rows.pick(tuple(names))[kept]
    baseline, order, held_out_t2 = estimate_baseline(values, options.alpha)
    variables, values = tuple(names[at] for at in order), values.take(order, axis=1)
    runs = number_runs(stored.rows.texts.get(columns.roles.run or ""), table.height)[1][kept]
    phase1 = PhaseOne(Rows(baseline, values, baseline.deviations(values), runs), held_out_t2)
    charts = fit_charts(phase1, options.chart, options.alpha, options.limit_method)
    review = review_rows(phase1, options.alpha, np.flatnonzero(kept), ids, excluded)
    report = Report(
        rows=len(values),
        alpha=options.alpha,
        variables=_describe(tuple(columns.monitored), variables, baseline),
        ignored=columns.ignored,
        roles=columns.roles,
        settings=settings,
        charts={chart.name: ChartLimit(chart.limit, chart.basis) for chart in charts},
        phase1=review,
        diagnoser=None,
        warnings=(*notices, *fit_notices(phase1, variables, review, options.alpha)),
    )
    return Bundle(Model(variables, baseline, charts, options.ram, None, report), stored, LabelledRows())
