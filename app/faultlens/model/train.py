"""From labelled fault rows to a model that also diagnoses."""

import numpy as np
from msgspec.structs import replace

from faultlens.diagnosis.labels import faults_of
from faultlens.diagnosis.selection import select_diagnoser
from faultlens.errors import BadInputError, Notice, quote, quote_all
from faultlens.model.bundle import Bundle, LabelledRows
from faultlens.model.columns import numeric_columns
from faultlens.model.examples import normal_level, prepare
from faultlens.model.fit import fit
from faultlens.model.intake import time_order
from faultlens.model.labelled import Upload, add_upload, read_labels
from faultlens.model.model import Model
from faultlens.model.named_rows import NamedRows
from faultlens.model.onset import train_network
from faultlens.model.options import FitOptions, TrainOptions
from faultlens.model.report import Candidate, DiagnoserReport, Ignored, LabelRows, Setting
from faultlens.model.sheet import resolve_settings
from faultlens.model.state import number_runs
from faultlens.names import key
from faultlens.tables.roles import survey
from faultlens.tables.table import Table

# Each training replaces these; the other warnings describe the fit, and stay.
_TRAINING_CODES = (
    "labels_held_back",
    "faults_shifted",
    "faults_in_other_units",
    "diagnoser_lost",
    "repeated_rows",
    "simulated_faults",
)


def _learn(model: Model, labelled: LabelledRows) -> Model:
    """Raises BadInputError if no label can be learned."""
    warnings = tuple(notice for notice in model.report.warnings if notice.code not in _TRAINING_CODES)
    model = replace(model, diagnoser=None, report=replace(model.report, diagnoser=None, warnings=warnings))
    examples, held_back, notices = prepare(model, labelled.uploads)
    by_reason: dict[str, list[str]] = {}
    for entry in held_back:
        by_reason.setdefault(entry.reason, []).append(entry.label)
    reasons = " ".join(f"{quote_all(labels)}: {reason}." for reason, labels in list(by_reason.items())[:20])
    if examples is None:
        raise BadInputError(" ".join([f"No label can be learned. {reasons}", *(notice.detail for notice in notices)]))
    if held_back:
        notices += (Notice("labels_held_back", f"Stored, but not learned. {reasons}"),)

    diagnoser, accuracies = select_diagnoser(examples, labelled.method)
    report = DiagnoserReport(
        method=diagnoser.name,
        parameters=tuple(sorted({fault.parameter for label in examples.labels for fault in faults_of(label)})),
        cross_validated_accuracy=accuracies[diagnoser.name],
        rows=len(examples.classes),
        labels=tuple(map(LabelRows, examples.labels, np.bincount(examples.classes).tolist())),
        held_back=held_back,
        candidates=tuple(Candidate(*entry) for entry in accuracies.items()),
    )
    return replace(model, diagnoser=diagnoser, report=replace(model.report, diagnoser=report)).with_warnings(*notices)


def keep_diagnoser(refitted: Bundle, earlier: Model, labelled: LabelledRows) -> Bundle:
    """Train a refitted model on the earlier version's fault rows, or say why that cannot be done."""
    model = refitted.model
    if not model.report.settings:
        monitored = set(map(key, model.variables))
        settings = tuple(setting for setting in earlier.report.settings if key(setting.name) not in monitored)
        model = replace(model, report=replace(model.report, settings=settings))
    if labelled.uploads:
        try:
            model = _learn(model, labelled)
        except BadInputError as error:
            detail = f"The stored fault rows do not suit this fit. {error} Post new ones to `train`."
            model = model.with_warnings(Notice("diagnoser_lost", detail))
    if earlier.report.network and earlier.report.network.trained_on == "posted rows":
        detail = (
            "The onset network was trained on posted rows, which are not stored. Post them again with method=anova_nn."
        )
        model = model.with_warnings(Notice("network_lost", detail))
    return Bundle(model, refitted.phase1, labelled)


def _with_settings(bundle: Bundle, settings: tuple[Setting, ...]) -> Bundle:
    """Settings are never monitored, so a fit that took them for measurements is made again without them."""
    model, report = bundle.model, bundle.model.report
    names = {key(setting.name) for setting in settings}
    if mistaken := [name for name in model.variables if key(name) in names]:
        variables = [variable.name for variable in report.variables if variable.name not in mistaken]
        if not variables:
            raise BadInputError("`parameters` names every monitored column. Name only the machine's settings.")
        categorical = [category.name for category in model.binding.categories if category.name in variables]
        bundle = fit(
            bundle.phase1.table(),
            FitOptions(**bundle.phase1.options | {"variables": variables, "categorical": categorical}),
        )
        notice = Notice(
            "settings_not_monitored", f"{quote_all(mistaken)} are machine settings, and no longer monitored."
        )
        ignored = (*report.ignored, *(Ignored(name, "machine setting") for name in mistaken))
        model = bundle.model.with_warnings(notice)
        report = replace(model.report, ignored=ignored)
    return replace(bundle, model=replace(model, report=replace(report, settings=settings)))


def _upload(model: Model, table: Table, options: TrainOptions) -> Upload:
    binding = model.binding
    table.positions(model.variables)
    monitored = dict(zip(binding.numbers, table.numbers(binding.numbers).T, strict=True))
    labels = read_labels(table, options, model.report.settings)
    run, time, subgroup = (binding.role_column(table, role, options) for role in ("run", "time", "subgroup"))
    order = time_order(table.times(time, binding.date_order)).tolist() if time else range(table.height)
    faulty = [row for row in order if labels[row] is not None]
    if not faulty:
        raise BadInputError(f"Every row is fault-free ({quote(options.normal)}). Send rows recorded during faults.")

    taken = {*map(key, model.variables), key(options.label)}
    others = [name for name in table.names if key(name) not in taken and table.names.count(name) == 1]
    wanted = [
        *(category.name for category in binding.categories),
        *(name for name in others if survey(table, name) == "category"),
    ]
    texts = {name: tuple(table.texts(name)) for name in wanted}
    if binding.roles.subgroup:
        texts[binding.roles.subgroup] = tuple(table.texts(subgroup or binding.roles.subgroup))
    rows = NamedRows.of(monitored | numeric_columns(table, others), texts).take(faulty)
    run_names = table.texts(run) if run else [None] * table.height
    runs = number_runs([f"{run_names[row]}\0{labels[row]}" for row in faulty], len(faulty))[1]
    return Upload(rows, tuple(labels[row] or "" for row in faulty), runs, normal_level(model))


def train(bundle: Bundle, table: Table | None, options: TrainOptions) -> Bundle:
    """Only the onset network can be trained without a table."""
    if options.method == "anova_nn" or table is None:
        return train_network(bundle, table, options)
    settings = resolve_settings(options, bundle.model.report.settings, bundle.phase1.rows.columns())
    earlier = () if options.replace else bundle.labelled.uploads
    bundle = _with_settings(bundle, settings)
    upload = _upload(bundle.model, table, options)
    labelled = LabelledRows(add_upload(earlier, upload, bundle.model.binding.numbers), options.method)
    model = _learn(bundle.model, labelled)
    added = sum(len(new.labels) for new in labelled.uploads[len(earlier) :])
    if repeated := len(upload.labels) - added:
        model = model.with_warnings(Notice("repeated_rows", f"Rows that were already stored count once: {repeated}."))
    return Bundle(model, bundle.phase1, labelled)
