"""From labelled fault rows to a version that also diagnoses."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np
from msgspec.structs import replace

from faultlens.diagnosis.labels import faults_of, label_key
from faultlens.diagnosis.selection import select_diagnoser
from faultlens.errors import BadInputError, Notice, quote, quote_all
from faultlens.model.bundle import AnyBundle, Bundle, LabelledRows
from faultlens.model.categories import level_key
from faultlens.model.fitting.partition import fit_baseline
from faultlens.model.machine_settings import resolve_settings
from faultlens.model.options import FitOptions, TrainOptions
from faultlens.model.partition import Model
from faultlens.model.recipes import UNSEEN, AnyModel, deal_to
from faultlens.model.report import Candidate, Confusion, DiagnoserReport, Ignored, LabelRows, Setting
from faultlens.model.training.examples import FEWEST_ROWS_A_LABEL, prepare
from faultlens.model.training.labelled import Upload, add_upload, read_labels
from faultlens.model.training.networks import train_network
from faultlens.model.training.uploads import upload_of
from faultlens.names import key
from faultlens.tables.picked import Picker
from faultlens.tables.table import Table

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


Recorded = Mapping[str, Sequence[Upload]]  # by alarm; they take the place of that alarm's earlier rows
_NOTHING: Recorded = MappingProxyType({})


def _learn_each(bundle: AnyBundle, labelled: LabelledRows) -> tuple[AnyBundle, BadInputError | None]:
    """A baseline that the rows do not suit says so. If none is trained, the last complaint comes too."""
    parts, complaint = {}, None
    for recipe, part in bundle.by_recipe().items():
        try:
            model = learn(part.model, labelled, recipe)
        except BadInputError as error:
            detail = f"The stored fault rows do not suit this fit. {error} Post new ones to `train`."
            model, complaint = untrained(part.model).with_warnings(Notice("diagnoser_lost", detail)), error
        parts[recipe] = Bundle(model, part.phase1, labelled)
    bundle = bundle.with_parts(parts)
    return bundle, None if bundle.model.report.diagnoser else complaint


def keep_diagnoser(refitted: AnyBundle, earlier: AnyModel, labelled: LabelledRows) -> AnyBundle:
    """Train a refitted model on the earlier version's fault rows, or say why that cannot be done."""
    parts, own_settings = {}, {recipe.name: recipe.settings for recipe in earlier.report.recipes}
    for recipe, part in refitted.by_recipe().items():
        model = part.model
        if not model.report.settings:
            # One recipe's nominal values say nothing about another's.
            known = (
                earlier.report.settings if recipe is None and not own_settings else own_settings.get(recipe or "", ())
            )
            settings = tuple(setting for setting in known if key(setting.name) not in map(key, model.variables))
            model = replace(model, report=replace(model.report, settings=settings))
        parts[recipe] = Bundle(model, part.phase1, labelled)
    bundle = refitted.with_parts(parts)
    if labelled.uploads:
        bundle = _learn_each(bundle, labelled)[0]
    if earlier.report.network and earlier.report.network.trained_on == "posted rows":
        detail = (
            "The onset network was trained on posted rows, which are not stored. Post them again with method=anova_nn."
        )
        bundle = bundle.with_warnings(Notice("network_lost", detail))
    return bundle


def _with_settings(bundle: Bundle, settings: tuple[Setting, ...]) -> Bundle:
    """Settings are never monitored, so a fit that took them for measurements is made again without them."""
    model, report = bundle.model, bundle.model.report
    names = {key(setting.name) for setting in settings}
    if mistaken := [name for name in model.variables if key(name) in names]:
        variables = [variable.name for variable in report.variables if variable.name not in mistaken]
        if not variables:
            raise BadInputError("`parameters` names every monitored column. Name only the machine's settings.")
        if not bundle.phase1.whole:
            raise BadInputError(
                f"{quote_all(mistaken)} are monitored, and Phase I was too large to be kept for a new fit. "
                "Fit again with `parameters`, then train."
            )
        categorical = [category.name for category in model.binding.categories if category.name in variables]
        options = FitOptions(**bundle.phase1.options | {"variables": variables, "categorical": categorical})
        bundle = fit_baseline(bundle.phase1.table(), options).bundle
        notice = Notice(
            "settings_not_monitored", f"{quote_all(mistaken)} are machine settings, and no longer monitored."
        )
        ignored = (*report.ignored, *(Ignored(name, "machine setting") for name in mistaken))
        model = bundle.model.with_warnings(notice)
        report = replace(model.report, ignored=ignored)
    return replace(bundle, model=replace(model, report=replace(report, settings=settings)))


def _by_recipe(
    model: AnyModel, table: Table | None, options: TrainOptions
) -> tuple[Mapping[str | None, Table], TrainOptions, list[Notice]]:
    """Each recipe's rows, the options that read them, and a word on rows of other recipes."""
    if table is None or isinstance(model, Model):
        return {} if table is None else {None: table}, options, []
    dealt, notices = deal_to(model, Picker(table), options), []
    if unseen := dealt.tables.pop(UNSEEN, None):
        texts = table.texts(model.column.name)
        names = quote_all(sorted({texts[row] or "" for row in unseen.rows.tolist()}))
        notices.append(Notice("unseen_recipes", f"Rows left out, since {names} had no Phase I: {unseen.height}."))
        if not dealt.tables:
            raise BadInputError(f"{notices[0].detail} The model's recipes are {quote_all(model.column.levels)}.")
    tables: dict[str | None, Table] = {model.column.levels[code]: rows for code, rows in dealt.tables.items()}
    return tables, options.model_copy(update={"run": dealt.run_column}), notices


def train(bundle: AnyBundle, table: Table | None, options: TrainOptions, recorded: Recorded = _NOTHING) -> AnyBundle:
    """Without a table, the rows are those `recorded` during alarms; only the onset network needs none."""
    tables, options, notices = _by_recipe(bundle.model, table, options)
    parts = bundle.by_recipe()
    if options.method == "anova_nn":
        return bundle.with_parts({name: train_network(part, tables.get(name), options) for name, part in parts.items()})

    uploads = () if options.replace else tuple(own for own in bundle.labelled.uploads if own.alarm not in recorded)
    uploads, posted, repeated = (*uploads, *(upload for own in recorded.values() for upload in own)), 0, 0
    for recipe, part in parts.items():
        settings = resolve_settings(options, part.model.report.settings, part.phase1.rows.columns())
        parts[recipe] = part = _with_settings(part, settings)
        if (rows := tables.get(recipe)) is not None:
            rows.positions(part.model.variables)
            labels = read_labels(rows, options, settings)
            if any(labels):
                upload = replace(upload_of(part.model, rows, labels, options, [options.label]), recipe=recipe)
                earlier, uploads = uploads, add_upload(uploads, upload, part.model.binding.numbers)
                posted += len(upload.labels)
                repeated += len(upload.labels) - sum(len(new.labels) for new in uploads[len(earlier) :])
    if table is not None and not posted:
        raise BadInputError(f"Every row is fault-free ({quote(options.normal)}). Send rows recorded during faults.")
    if not uploads and bundle.labelled.uploads and recorded:  # every cause has been taken back
        blank = {name: Bundle(untrained(part.model), part.phase1, LabelledRows()) for name, part in parts.items()}
        return bundle.with_parts(blank)
    if not uploads:
        raise BadInputError("No alarm of this model has been resolved with a cause, so there is nothing to learn from.")

    bundle = bundle.with_parts(parts).without_warnings(TRAINING_CODES)
    bundle, complaint = _learn_each(bundle, LabelledRows(uploads, options.method))
    if complaint:
        raise complaint
    if repeated:
        notices.append(Notice("repeated_rows", f"Rows that were already stored count once: {repeated}."))
    return bundle.with_warnings(*notices)
