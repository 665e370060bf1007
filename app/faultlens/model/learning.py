"""From stored fault rows to a model's diagnoser."""

import numpy as np
from msgspec.structs import replace

from faultlens.diagnosis.labels import faults_of, label_key
from faultlens.diagnosis.selection import select_diagnoser
from faultlens.errors import BadInputError, Notice, quote_all
from faultlens.model.bundle import LabelledRows
from faultlens.model.categories import level_key
from faultlens.model.examples import FEWEST_ROWS_A_LABEL, prepare
from faultlens.model.labelled import Upload
from faultlens.model.model import Model
from faultlens.model.report import Candidate, Confusion, DiagnoserReport, LabelRows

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
    is_own = [level_key(upload.recipe) == level_key(recipe) for upload in uploads]
    if recipe is None or all(is_own):
        return uploads, []
    own = [upload for upload, mine in zip(uploads, is_own, strict=True) if mine]
    keys = {label: label_key(label) for upload in uploads for label in set(upload.labels)}
    counts = dict(
        zip(*np.unique([keys[label] for upload in own for label in upload.labels], return_counts=True), strict=True)
    )
    lacking = {label for label, found in keys.items() if counts.get(found, 0) < FEWEST_ROWS_A_LABEL}
    borrowed = [
        upload.take([row for row, label in enumerate(upload.labels) if label in lacking])
        for upload, mine in zip(uploads, is_own, strict=True)
        if not mine and not lacking.isdisjoint(upload.labels)
    ]
    return (*own, *borrowed), sorted({label for upload in borrowed for label in upload.labels})


def untrained(model: Model) -> Model:
    warnings = tuple(notice for notice in model.report.warnings if notice.code not in TRAINING_CODES)
    return replace(model, diagnoser=None, report=replace(model.report, diagnoser=None, warnings=warnings))


def learn(model: Model, labelled: LabelledRows, recipe: str | None) -> Model:
    """Raises BadInputError if no label can be learned."""
    model, (uploads, borrowed) = untrained(model), _for_recipe(labelled.uploads, recipe)
    examples, held_back, notices = prepare(model, uploads, recipe)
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
    return replace(model, diagnoser=diagnoser, report=replace(model.report, diagnoser=report)).with_warnings(*notices)
