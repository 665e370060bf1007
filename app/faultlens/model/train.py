"""From labelled fault rows to a version that also diagnoses."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from msgspec.structs import replace

from faultlens.errors import BadInputError, Notice, quote, quote_all
from faultlens.model.bundle import AnyBundle, Bundle, LabelledRows
from faultlens.model.fit import fit_baseline
from faultlens.model.labelled import Upload, add_upload, read_labels
from faultlens.model.learning import TRAINING_CODES, learn, untrained
from faultlens.model.model import Model
from faultlens.model.networks import train_network
from faultlens.model.options import FitOptions, TrainOptions
from faultlens.model.recipes import UNSEEN, AnyModel, deal_to
from faultlens.model.report import Ignored, Setting
from faultlens.model.sheet import resolve_settings
from faultlens.model.uploads import upload_of
from faultlens.names import key
from faultlens.tables.picked import Picker
from faultlens.tables.table import Table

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
