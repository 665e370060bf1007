"""From Phase-I rows to a model."""

from itertools import compress

import numpy as np
from msgspec.structs import astuple, replace

from faultlens.arrays import Bools, Floats, Ints
from faultlens.charts.baseline import Baseline
from faultlens.charts.chart import Request
from faultlens.charts.design import design
from faultlens.charts.rows import Sample, group_means, group_sums
from faultlens.diagnosis.labels import label_key
from faultlens.errors import BadInputError, Notice, quote, quote_all
from faultlens.model.bundle import Bundle, LabelledRows, PhaseOneRows
from faultlens.model.categories import Category
from faultlens.model.columns import ROLE_COLUMNS, UNWANTED, Columns, choose_columns, numeric_columns, spelled
from faultlens.model.intake import Binding, Intake
from faultlens.model.model import Model
from faultlens.model.named_rows import NamedRows
from faultlens.model.options import FitOptions, RoleOptions
from faultlens.model.report import ChartLimit, Ignored, Report, Setting, Variable
from faultlens.model.review import fit_notices, review_rows
from faultlens.model.sheet import departures, resolve_settings
from faultlens.names import key
from faultlens.tables.table import Table
from faultlens.tables.times import date_order_of


def _excluded_rows(table: Table, options: FitOptions) -> tuple[int, ...]:
    wanted = {text.strip() for text in options.exclude}
    if wanted and options.id:
        ids = table.texts(options.id)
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
    gaps = np.asarray(sum(np.isnan(values).astype(np.int16) for values in columns.numbers.values()))
    return notices + _leave_out(kept, 2 * gaps > len(columns.numbers), table, "empty_rows", "most values are missing")


def _rows_to_keep(table: Table, columns: Columns, logged: dict[str, Floats], options: FitOptions) -> PhaseOneRows:
    # A later `train` may name an unwanted column as a setting, and needs its Phase-I value.
    unwanted = numeric_columns(table, [column.name for column in columns.ignored if column.reason in UNWANTED])
    texts = {name: tuple(table.texts(name)) for role in ROLE_COLUMNS if (name := getattr(columns.roles, role))}
    texts |= {name: tuple(cells) for name, cells in columns.categories.items()}
    kept_options = options.model_dump(mode="json", exclude={"activate", "ignore", "hold", "good"})
    return PhaseOneRows(NamedRows.of(columns.numbers | logged | unwanted, texts), kept_options)


def _request(options: FitOptions) -> Request:
    charts = tuple(dict.fromkeys(options.chart))
    if "auto" in charts and len(charts) > 1:
        raise BadInputError("chart=auto cannot be combined with other charts. Name all that you want, or none.")
    if options.subgroup and options.subgroup_size:
        raise BadInputError("`subgroup` and `subgroup_size` both mark subgroups. Give one.")
    for given, option, needed in (
        (options.components, "`components`", {"auto", "pca_mix", "spe"}),
        (options.smoothing, "`smoothing`", {"auto", "mewma", "ewma", "spread"}),
        (options.run_length, "`run_length`", {"mewma"}),
        (options.limit_method == "three_sigma", "limit_method=three_sigma", {"generalized_variance"}),
    ):
        if given and not needed & set(charts):
            raise BadInputError(
                f"{option} applies only with chart={' or '.join(sorted(needed - {'auto'}))}. Add that, or leave it out."
            )
    named = () if charts == ("auto",) else charts
    return Request(
        options.alpha,
        named,
        options.limit_method,
        options.robust,
        options.components,
        options.smoothing,
        options.run_length,
    )


def _bind(table: Table, columns: Columns, options: FitOptions, kept: Bools) -> Binding:
    """Sorted, so that the order of a file's columns changes nothing. A lone column of times orders the rows."""
    numbers, categories = (
        sorted(names, key=lambda name: (key(name), name)) for names in (columns.numbers, columns.categories)
    )
    roles = columns.roles
    order: str | None = options.date_order
    stamps = [column.name for column in columns.ignored if column.reason == "timestamp"]
    for name in [roles.time] if roles.time else stamps[: len(stamps) == 1]:
        try:
            table.times(name)
        except BadInputError:
            if roles.time:
                raise
        else:
            roles, order = replace(roles, time=name), order or date_order_of(table.texts(name))
    levels = (Category.of(name, list(compress(columns.categories[name], kept.tolist()))) for name in categories)
    return Binding(tuple(numbers), tuple(levels), roles, order)


def _whole_subgroups(
    table: Table, intake: Intake, binding: Binding, excluded: tuple[int, ...]
) -> tuple[Ints, list[Notice]]:
    """The subgroups to fit on. Excluding a subgroup's first row, as the review lists it, excludes all of it."""
    sizes, firsts = intake.sample.sizes, intake.rows
    assert sizes is not None
    assert firsts is not None
    usable = group_sums(1.0 * (2 * np.isnan(intake.sample.values).sum(axis=1) <= len(binding.numbers)), sizes)
    short = (sizes < (binding.roles.subgroup_size or 2)) | (usable < 2)
    places = ", ".join(table.place(row).lower() for row in firsts[short][:5])
    notices = [Notice("incomplete_subgroups", f"Incomplete subgroups left out: {short.sum()} (from {places}).")] * bool(
        short.any()
    )
    whole = np.flatnonzero(~short & ~np.isin(firsts, excluded))
    if len(whole) < 2:
        raise BadInputError(
            f"Too few subgroups: {len(whole)} with at least two rows. Send 20 or more, or check the subgroup option."
        )
    return whole, notices


def _steady_within_subgroups(intake: Intake, binding: Binding) -> list[str]:
    """Columns that change only between subgroups, such as a lot's own figure, have no spread to chart against."""
    values, sizes = intake.sample.values, intake.sample.sizes
    if sizes is None or sizes.max() < 2:
        return []
    within = np.fmax.reduce(np.abs(values - np.repeat(group_means(values, sizes), sizes, axis=0)))
    steady = within < 1e-9 * (np.fmax.reduce(values) - np.fmin.reduce(values))
    return list(compress(binding.numbers, steady.tolist()))


def _describe(names: tuple[str, ...], binding: Binding, baseline: Baseline) -> tuple[Variable, ...]:
    described = {
        name: Variable(name, "categorical", None, None, False, levels)
        for name, levels in map(astuple, binding.categories)
    }
    for at, name in enumerate(binding.numbers):
        sd = float(baseline.scale[at]) if at < baseline.free else None
        described[name] = Variable(name, "numeric", float(baseline.mean[at]), sd, at in baseline.drifting, None)
    return tuple(described[name] for name in names)


def fit(table: Table, options: FitOptions) -> Bundle:
    request, excluded = _request(options), _excluded_rows(table, options)
    kept = np.ones(table.height, np.bool_)
    kept[list(excluded)] = False
    if not kept.any():
        raise BadInputError("`exclude` leaves no rows. Exclude fewer.")
    if table.find("label") and not options.variables and "label" not in map(key, options.ignore):
        _check_one_period(table, kept)
    settings, logged = _settings(table, options, kept)
    columns = choose_columns(table, options, list(logged), kept)
    notices = [*table.source.notices, *_drop_unfit_rows(table, kept, columns, settings, logged)]
    if not kept.any():
        raise BadInputError(f"No row is left to fit on. {notices[-1].detail}")
    binding = _bind(table, columns, options, kept)
    stored = _rows_to_keep(table, columns._replace(roles=binding.roles), logged, options)

    grouped = bool(options.subgroup or options.subgroup_size)
    if grouped:
        kept[list(excluded)] = True  # a subgroup is formed first, and excluded whole
    values = stored.rows.pick(binding.numbers)
    if grouped:
        values[list(excluded)] = np.nan
    intake = binding.read(
        table, RoleOptions(), {}, True, kept=None if kept.all() else np.flatnonzero(kept), values=values
    )
    sample, units = intake.sample, np.arange(len(intake.sample.runs))
    if grouped:
        if steady := _steady_within_subgroups(intake, binding):
            return _fit_without(table, options, steady, "never varies within a subgroup", columns)
        units, incomplete = _whole_subgroups(table, intake, binding, excluded)
        sample, notices = _without_empty_rows(sample.take(units)), notices + incomplete

    designed = design(sample, list(binding.numbers), [len(category.levels) for category in binding.categories], request)
    baseline, charts = designed.phase1.rows.baseline, designed.charts
    # A time that was only found, not named, is kept where the order of rows matters.
    has_memory = baseline.serial or grouped or any(chart.memory_size for chart in charts)
    roles = binding.roles if has_memory else columns.roles
    binding = replace(binding, numbers=tuple(binding.numbers[at] for at in designed.order), roles=roles)
    first_rows = units if intake.rows is None else intake.rows[units]
    ids = intake.ids and [intake.ids[row] for row in first_rows.tolist()]
    review = review_rows(designed, first_rows, ids, excluded)
    report = Report(
        rows=len(sample.runs),
        subgroups=len(units) if grouped else None,
        alpha=options.alpha,
        variables=_describe(columns.monitored, binding, baseline),
        ignored=columns.ignored,
        roles=roles,
        settings=settings,
        charts={chart.name: ChartLimit(chart.limit, chart.basis, chart.alpha, chart.lone_limit) for chart in charts},
        choices=designed.choices,
        phase1=review,
        diagnoser=None,
        network=None,
        warnings=(*notices, *designed.notices, *fit_notices(designed.phase1, binding.numbers, review, options.alpha)),
    )
    return Bundle(Model(binding, baseline, charts, options.ram, report), stored, LabelledRows())


def _fit_without(table: Table, options: FitOptions, names: list[str], reason: str, columns: Columns) -> Bundle:
    if set(names) >= set(columns.numbers):
        raise BadInputError(f"Every column {reason}. Check the subgroup option, or leave it out.")
    variables = tuple(name for name in columns.monitored if name not in names)
    bundle = fit(table, options.model_copy(update={"variables": variables}))
    report = replace(bundle.model.report, ignored=(*columns.ignored, *(Ignored(name, reason) for name in names)))
    return replace(bundle, model=replace(bundle.model, report=report))


def _without_empty_rows(sample: Sample) -> Sample:
    assert sample.sizes is not None
    present = ~np.isnan(sample.values).all(axis=1)
    sizes = group_sums(np.asarray(present, np.float64), sample.sizes).astype(np.int64)
    return Sample(sample.values[present], sample.levels[present], sample.runs[present], sizes)
