"""When a change began, for a table of rows in time order."""

from datetime import datetime
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from faultlens.charts.registry import NAMED_CHARTS
from faultlens.charts.rows import Rows, make_rows
from faultlens.charts.spread import scale_scores
from faultlens.errors import BadInputError, Notice
from faultlens.model.bundle import Bundle, PhaseOneRows
from faultlens.model.labelled import read_labels
from faultlens.model.model import Model
from faultlens.model.options import OnsetOptions, RoleOptions, TrainOptions
from faultlens.names import key
from faultlens.onset.abrupt import first_break
from faultlens.onset.nature import Kind, nature_of_change
from faultlens.onset.network import Network, NetworkReport, binomial_start, consult, fit_networks
from faultlens.onset.scan import scan, summarise
from faultlens.tables.roles import is_time_name, survey
from faultlens.tables.table import Table

_REFERENCE_ROWS = 50_000
FEWEST_SHIFTED = 20


class Onset(Struct):
    index: Annotated[int, Meta(description="The first changed row or subgroup, from 0, as the table lists them.")]
    interval: Annotated[list[int], Meta(min_length=2, max_length=2, description="It lies here with 90% probability.")]
    time: datetime | None
    id: str | None
    kind: Kind
    variables: list[str]


class Dated(Struct):
    model: str
    version: int
    method: str
    onset: Annotated[Onset | None, Meta(description="Null where nothing changed.")]
    network: NetworkReport | None
    warnings: list[Notice]


def phase_one_rows(model: Model, stored: PhaseOneRows) -> Rows:
    """The last rows or subgroups of Phase I, without those that `exclude` left out."""
    table, excluded, size = stored.table(), list(model.report.phase1.excluded), model.baseline.group_size
    values = table.numbers(model.binding.numbers)
    # An excluded row keeps its place until the subgroups are formed, or every later one would shift.
    values[excluded] = np.nan
    intake = model.binding.read(table, RoleOptions(), {}, True, values=values)
    firsts = np.arange(table.height) if intake.rows is None else intake.rows
    units = np.flatnonzero(~np.isin(firsts, excluded))[-max(_REFERENCE_ROWS // max(size, 1), 100) :]
    return make_rows(model.baseline, intake.sample.take(units))


def _fit_networks(model: Model, stored: PhaseOneRows, shifted: Rows | None) -> tuple[Network, ...]:
    groups = phase_one_rows(model, stored).subgroups
    if groups is None:
        raise BadInputError(
            "anova_nn needs a model of subgroups. Fit one with `subgroup` or `subgroup_size`, or use method=auto."
        )
    return fit_networks(model.baseline, model.variables, groups, shifted and shifted.subgroups)


def train_network(bundle: Bundle, table: Table | None, options: TrainOptions) -> Bundle:
    """On the table's shifted subgroups if it has some, else on shifts simulated from Phase I."""
    model, shifted = bundle.model, None
    if table is not None and model.baseline.group_size:
        labelled = table.find(options.label) is not None or options.label != "label"
        labels = read_labels(table, options, ()) if labelled else ["shifted"] * table.height
        if len(rows := np.flatnonzero([label is not None for label in labels])):
            shifted = make_rows(model.baseline, model.binding.read(table, options, {}, True, kept=rows).sample)
            scores = np.nan_to_num(scale_scores(shifted))
            if not labelled and np.abs(scores.mean(axis=0)).max() < 4 * np.sqrt(
                1 / len(scores) + 1 / (model.report.subgroups or 1)
            ):
                shifted = None  # unlabelled rows that are like Phase I
            elif shifted.scorable.sum() < FEWEST_SHIFTED:
                raise BadInputError(
                    f"Too few shifted subgroups: {shifted.scorable.sum()}. Send at least {FEWEST_SHIFTED}, "
                    "or an empty body to train on shifts simulated from Phase I."
                )
    networks = _fit_networks(model, bundle.phase1, shifted)
    return replace(
        bundle, model=replace(model, networks=networks, report=replace(model.report, network=networks[0].report))
    )


def _with_time(model: Model, table: Table, options: OnsetOptions, warnings: list[Notice]) -> OnsetOptions:
    """Order matters here even where it does not to the charts, so a table's only column of times is used."""
    if model.binding.role_column(table, "time", options):
        return options
    monitored = set(map(key, model.variables))
    others = [name for name in table.names if key(name) not in monitored and table.names.count(name) == 1]
    stamps = [name for name in others if is_time_name(name) or survey(table, name) == "time"]
    try:
        if len(stamps) == 1 and table.times(stamps[0], model.binding.date_order):
            return options.model_copy(update={"time": stamps[0]})
    except BadInputError as error:
        warnings.append(Notice("time_not_used", f"The rows were taken in the table's order. {error}"))
    return options


def find_onset(
    model: Model, stored: PhaseOneRows, table: Table, options: OnsetOptions, name: str, version: int
) -> Dated:
    if options.rule == "binomial" and options.method != "anova_nn":
        raise BadInputError("rule=binomial applies to the network's calls. Add method=anova_nn, or leave the rule out.")
    networks = (model.networks or _fit_networks(model, stored, None)) if options.method == "anova_nn" else ()
    network = networks[0] if networks else None
    warnings = list(table.source.notices)
    intake = model.binding.read(table, _with_time(model, table, options, warnings), {}, True)
    sample = intake.sample
    runs = sample.runs if sample.sizes is None else sample.runs[np.cumsum(sample.sizes) - 1]
    units = np.flatnonzero(runs == runs[-1])
    if len(units) < len(runs):
        warnings.append(Notice("several_runs", "The table has several runs. Only the last was searched."))
        sample = sample.take(units)
    verdicts = model.judge(sample)
    rows = verdicts.rows
    if not rows.scorable.any():
        raise BadInputError("No row or subgroup has enough values to be judged. Check for missing values.")

    phase1, onset = phase_one_rows(model, stored), None
    statistical = [chart for chart in model.charts if chart.alpha and chart.name in NAMED_CHARTS]
    found, broken = scan(rows, phase1, all(chart.exact for chart in statistical)), first_break(rows, phase1)
    # A signal on the last verdict is rare enough by chance to vouch for a change.
    vouched = model.report.alpha <= 0.02 and any(
        verdicts.charts[c.name].signals()[rows.scorable][-1] for c in statistical
    )
    if broken or found.changed or vouched:
        start, low, high = summarise(found.posterior)
        if network and rows.subgroups:
            network, log_odds, posterior = consult(networks, rows.subgroups)
            start, low, high = summarise(posterior)
            start = binomial_start(log_odds, network.report.test_accuracy) if options.rule == "binomial" else start
        kind, variables = nature_of_change(rows, start, found)
        if broken and not (found.changed and high < broken.start):
            kind, variables = "mean", broken.variables
            start = low = high = broken.start
        first_rows = np.arange(len(runs)) if intake.rows is None else intake.rows
        places = np.argsort(np.argsort(first_rows))[units]
        span, row = places[min(low, start) : max(high, start) + 1], first_rows[units[start]]
        onset = Onset(
            int(places[start]),
            [int(span.min()), int(span.max())],
            intake.times[row] if intake.times else None,
            intake.ids[row] if intake.ids else None,
            kind,
            [model.variables[at] for at in variables.tolist()],
        )
    return Dated(name, version, options.method, onset, network.report if network else None, warnings)
