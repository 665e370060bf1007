"""From labelled fault rows to a model that also diagnoses."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np
from msgspec.structs import replace

from faultlens.diagnosis.labels import faults_of, label_key
from faultlens.diagnosis.selection import select_diagnoser
from faultlens.errors import BadInputError, Notice, quote, quote_all
from faultlens.model.binding import RoleCells
from faultlens.model.categories import level_key
from faultlens.model.fitting.partition import fit_partition
from faultlens.model.kept_rows import LabelledRows, PhaseOneRows, RowsInMemory, Upload
from faultlens.model.labels import read_labels
from faultlens.model.machine_settings import resolve_settings
from faultlens.model.options import FitOptions, RoleOptions, TrainOptions
from faultlens.model.partition import Partition
from faultlens.model.recipes import UNSEEN, partition_rows
from faultlens.model.report import Candidate, Confusion, DiagnoserReport, Ignored, LabelRows, Setting
from faultlens.model.training.examples import FEWEST_ROWS_A_LABEL, prepare
from faultlens.model.training.networks import train_network
from faultlens.model.training.uploads import add_upload, upload_of
from faultlens.names import key
from faultlens.progress import progress
from faultlens.tables.picked import Picker
from faultlens.tables.table import Table

if TYPE_CHECKING:
    from faultlens.model.model import Model

Recorded = Mapping[str, Sequence[Upload]]  # by alarm; they take the place of that alarm's earlier rows
_NOTHING: Recorded = MappingProxyType({})
# Each training replaces these; the other warnings describe the fit, and stay.
TRAINING_CODES = (
    "labels_held_back",
    "faults_shifted",
    "faults_borrowed",
    "faults_in_other_units",
    "diagnoser_lost",
    "repeated_rows",
    "simulated_faults",
    "unseen_recipes",
)


def _for_recipe(uploads: tuple[Upload, ...], recipe: str | None) -> tuple[tuple[Upload, ...], list[str]]:
    """A recipe's own rows, with other recipes' rows of the labels that it has too few of; and those labels."""
    is_native = [level_key(upload.recipe) == level_key(recipe) for upload in uploads]
    if recipe is None or all(is_native):
        return uploads, []
    native = [upload for upload, mine in zip(uploads, is_native, strict=True) if mine]
    keys = {label: label_key(label) for upload in uploads for label in set(upload.labels)}
    counts = dict(
        zip(*np.unique([keys[label] for upload in native for label in upload.labels], return_counts=True), strict=True)
    )
    lacking = {label for label, found in keys.items() if counts.get(found, 0) < FEWEST_ROWS_A_LABEL}
    borrowed = [
        upload.take([row for row, label in enumerate(upload.labels) if label in lacking])
        for upload, mine in zip(uploads, is_native, strict=True)
        if not mine and not lacking.isdisjoint(upload.labels)
    ]
    return (*native, *borrowed), sorted({label for upload in borrowed for label in upload.labels})


def untrained(partition: Partition) -> Partition:
    warnings = tuple(notice for notice in partition.report.warnings if notice.code not in TRAINING_CODES)
    return replace(partition, diagnoser=None, report=replace(partition.report, diagnoser=None, warnings=warnings))


def learn(partition: Partition, labelled: LabelledRows, recipe: str | None) -> Partition:
    """Raises BadInputError if no label can be learned."""
    partition, (uploads, borrowed) = untrained(partition), _for_recipe(labelled.uploads, recipe)
    examples, held_back, notices = prepare(partition, uploads, recipe)
    by_reason: dict[str, list[str]] = {}
    for entry in held_back:
        by_reason.setdefault(entry.reason, []).append(entry.label)
    reasons = " ".join(f"{quote_all(labels)}: {reason}." for reason, labels in list(by_reason.items())[:20])
    if examples is None:
        raise BadInputError(" ".join([f"No label can be learned. {reasons}", *(notice.detail for notice in notices)]))
    if held_back:
        notices += (Notice("labels_held_back", f"Stored, but not learned. {reasons}"),)
    if borrowed:
        detail = f"The effects of {quote_all(borrowed)} were recorded under other recipes, and carried over."
        notices += (Notice("faults_borrowed", detail),)

    diagnoser, accuracies, confusion = select_diagnoser(examples, labelled.method)
    report = DiagnoserReport(
        method=diagnoser.name,
        parameters=tuple(sorted({fault.parameter for label in examples.labels for fault in faults_of(label)})),
        cross_validated_accuracy=accuracies[diagnoser.name],
        rows=len(examples.classes),
        labels=tuple(map(LabelRows, examples.labels, np.bincount(examples.classes).tolist())),
        held_back=held_back,
        candidates=tuple(Candidate(*entry) for entry in accuracies.items()),
        confusion=Confusion.listed(confusion),
    )
    return replace(partition, diagnoser=diagnoser, report=replace(partition.report, diagnoser=report)).with_warnings(
        *notices
    )


def _learn_each(model: "Model", labelled: LabelledRows) -> tuple["Model", BadInputError | None]:
    """A partition that the rows do not suit says so. If none is trained, the last complaint is returned too."""
    partitions, complaint = [], None
    for recipe, partition in zip(model.recipes, model.partitions, strict=True):
        progress.info("Training" if recipe is None else f"Training the recipe {quote(recipe)}")
        try:
            partitions.append(learn(partition, labelled, recipe))
        except BadInputError as error:
            detail = f"The stored fault rows do not suit this fit. {error} Post new ones to `train`."
            partitions.append(untrained(partition).with_warnings(Notice("diagnoser_lost", detail)))
            complaint = error
    model = model.with_partitions(partitions, RowsInMemory(model.rows.phase1, labelled))
    return model, None if model.report.diagnoser else complaint


def keep_diagnoser(refitted: "Model", earlier: "Model") -> "Model":
    """Train a refitted model on the earlier version's fault rows, or say why that cannot be done."""
    partitions, labelled = [], earlier.rows.labelled
    # One recipe's nominal values say nothing about another's.
    known = {
        recipe: partition.report.settings for recipe, partition in zip(earlier.recipes, earlier.partitions, strict=True)
    }
    for recipe, partition in zip(refitted.recipes, refitted.partitions, strict=True):
        monitored = set(map(key, partition.variables))
        inherited = tuple(setting for setting in known.get(recipe, ()) if key(setting.name) not in monitored)
        partitions.append(partition.with_report(settings=partition.report.settings or inherited))
    model = refitted.with_partitions(partitions, RowsInMemory(refitted.rows.phase1, labelled))
    if labelled.uploads:
        model = _learn_each(model, labelled)[0]
    if earlier.report.network and earlier.report.network.trained_on == "posted rows":
        detail = (
            "The onset network was trained on posted rows, which are not stored. Post them again with method=anova_nn."
        )
        model = model.with_warnings(Notice("network_lost", detail))
    return model


def _with_settings(
    partition: Partition, phase1: PhaseOneRows, settings: tuple[Setting, ...]
) -> tuple[Partition, PhaseOneRows]:
    """Settings are never monitored, so a fit that took them for measurements is made again without them."""
    report, names = partition.report, {key(setting.name) for setting in settings}
    if mistaken := [name for name in partition.variables if key(name) in names]:
        variables = [variable.name for variable in report.variables if variable.name not in mistaken]
        if not variables:
            raise BadInputError("`parameters` names every monitored column. Name only the machine's settings.")
        if not phase1.whole:
            raise BadInputError(
                f"{quote_all(mistaken)} are monitored, and Phase I was too large to be kept for a new fit. "
                "Fit again with `parameters`, then train."
            )
        categorical = [category.name for category in partition.binding.categories if category.name in variables]
        options = FitOptions(**phase1.options | {"variables": variables, "categorical": categorical})
        partition, phase1, _ = fit_partition(phase1.table(), options)
        detail = f"{quote_all(mistaken)} are machine settings, and no longer monitored."
        ignored = (*report.ignored, *(Ignored(name, "machine setting") for name in mistaken))
        partition = partition.with_warnings(Notice("settings_not_monitored", detail)).with_report(ignored=ignored)
    return partition.with_report(settings=settings), phase1


def _by_partition(
    model: "Model", table: Table, options: TrainOptions
) -> tuple[dict[int, tuple[Table, RoleCells]], list[Notice]]:
    """Each partition's rows, and a word on rows of other recipes."""
    subgroup = options.subgroup if model.report.subgroups else None
    cells = model.read_roles(table, RoleOptions(time=options.time, run=options.run, subgroup=subgroup))
    if model.by is None:
        return {0: (table, cells)}, []
    split, picker, notices = partition_rows(model.by, cells), Picker(table), []
    if (unseen := split.rows.pop(UNSEEN, None)) is not None:
        names = quote_all(sorted({name or "" for name in cells.take(unseen).recipes or ()}))
        notices.append(Notice("unseen_recipes", f"Rows left out, since {names} had no Phase I: {len(unseen)}."))
        if not split.rows:
            raise BadInputError(f"{notices[0].detail} The model's recipes are {quote_all(model.recipes)}.")
    return {code: (picker.pick(rows, {}), split.cells.take(rows)) for code, rows in split.rows.items()}, notices


def train(model: "Model", table: Table | None, options: TrainOptions, recorded: Recorded = _NOTHING) -> "Model":
    """Without a table, the rows are those `recorded` during alarms; only the onset network needs none."""
    posted, notices = ({}, []) if table is None else _by_partition(model, table, options)
    partitions, phase1, stored = list(model.partitions), list(model.rows.phase1), model.rows.labelled.uploads
    if options.method == "anova_nn":
        return model.with_partitions(
            train_network(partition, phase1[code], posted.get(code), options)
            for code, partition in enumerate(partitions)
        )
    uploads = () if options.replace else tuple(upload for upload in stored if upload.alarm not in recorded)
    uploads, faulty, repeated = (*uploads, *(upload for listed in recorded.values() for upload in listed)), 0, 0
    for code, recipe in enumerate(model.recipes):
        settings = resolve_settings(options, partitions[code].report.settings, phase1[code].rows.columns())
        partitions[code], phase1[code] = _with_settings(partitions[code], phase1[code], settings)
        if code in posted:
            partition, (rows, cells) = partitions[code], posted[code]
            rows.positions(partition.variables)
            if any(labels := read_labels(rows, options, settings)):
                upload = replace(upload_of(partition, rows, labels, cells, [options.label]), recipe=recipe)
                earlier, uploads = uploads, add_upload(uploads, upload, partition.binding.numbers)
                faulty += len(upload.labels)
                repeated += len(upload.labels) - sum(len(new.labels) for new in uploads[len(earlier) :])
    if table is not None and not faulty:
        raise BadInputError(f"Every row is fault-free ({quote(options.normal)}). Send rows recorded during faults.")
    rows_alone = RowsInMemory(tuple(phase1), LabelledRows())
    if not uploads and stored and recorded:  # every cause has been taken back
        return model.with_partitions(map(untrained, partitions), rows_alone)
    if not uploads:
        raise BadInputError("No alarm of this model has been resolved with a cause, so there is nothing to learn from.")
    model = model.with_partitions(partitions, rows_alone).with_warnings(without=TRAINING_CODES)
    model, complaint = _learn_each(model, LabelledRows(uploads, options.method))
    if complaint:
        raise complaint
    if repeated:
        notices.append(Notice("repeated_rows", f"Rows that were already stored count once: {repeated}."))
    return model.with_warnings(*notices)
