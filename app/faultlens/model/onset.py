"""When a change began, for rows in time order."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from faultlens.baseline.rows import Sample
from faultlens.errors import BadInputError, Notice, quote
from faultlens.model.bundle import PhaseOneRows
from faultlens.model.options import OnsetOptions
from faultlens.model.partition import Model
from faultlens.model.recipes import UNSEEN, AnyModel, Recipes, deal_to
from faultlens.model.training.networks import check_for_networks, networks_for, phase_one_rows
from faultlens.names import key
from faultlens.onset.abrupt import first_break
from faultlens.onset.network import Network, NetworkReport, binomial_start, consult
from faultlens.onset.reference import ReferenceDistribution
from faultlens.onset.scan import ChangeKind, nature_of_change, scan, summarise
from faultlens.tables.picked import Picker
from faultlens.tables.roles import is_time_name, survey
from faultlens.tables.table import Table


class Onset(Struct):
    index: Annotated[int, Meta(description="The first changed row or subgroup, from 0, in the table or stream.")]
    interval: Annotated[list[int], Meta(min_length=2, max_length=2, description="It lies here with 90% probability.")]
    time: datetime | None
    id: str | None
    kind: ChangeKind
    variables: list[str]


class Dated(Struct):
    model: str
    version: int
    method: str
    onset: Annotated[Onset | None, Meta(description="Null where nothing changed.")]
    network: NetworkReport | None
    warnings: list[Notice]


class Change(NamedTuple):
    """Places count the verdicts of one run."""

    start: int
    span: slice  # holds the start with 90% probability
    kind: ChangeKind
    variables: list[str]
    network: Network | None


def yardstick_for(model: Model, stored: PhaseOneRows) -> ReferenceDistribution:
    textbook = all(chart.exact for chart in model.statistical_charts)
    return ReferenceDistribution(phase_one_rows(model, stored), textbook)


def locate(
    model: Model,
    reference: ReferenceDistribution,
    sample: Sample,
    certain: bool = False,
    networks: tuple[Network, ...] = (),
    binomial: bool = False,
) -> Change | None:
    """In one run. `certain` says that there was a change, so that only its place is open."""
    verdicts = model.judge(sample)
    rows, network = verdicts.rows, None
    if not rows.scorable.any():
        raise BadInputError("No row or subgroup has enough values to be judged. Check for missing values.")
    found, broken = scan(rows, reference), first_break(rows, reference.phase1)
    # A signal on the last verdict is rare enough by chance to vouch for a change.
    vouched = model.report.alpha <= 0.02 and any(
        verdicts.charts[chart.name].signals()[rows.scorable][-1] for chart in model.statistical_charts
    )
    if not (certain or broken or found.changed or vouched):
        return None
    start, low, high = summarise(found.posterior)
    if networks and rows.subgroups:
        network, log_odds, posterior = consult(networks, rows.subgroups)
        start, low, high = summarise(posterior)
        start = binomial_start(log_odds, network.report.test_accuracy) if binomial else start
    kind, variables = nature_of_change(rows, start, found)
    if broken and not (found.changed and high < broken.start):
        kind, variables = "mean", broken.variables
        start = low = high = broken.start
    names = [model.variables[at] for at in variables.tolist()]
    return Change(start, slice(min(low, start), max(high, start) + 1), kind, names, network)


def _with_time(model: AnyModel, table: Table, options: OnsetOptions, warnings: list[Notice]) -> OnsetOptions:
    """Order matters here even where it does not to the charts, so a table's only column of times is used."""
    if model.report.roles.column(table, "time", options):
        return options
    monitored = {key(variable.name) for variable in model.report.variables}
    others = [name for name in table.names if key(name) not in monitored and table.names.count(name) == 1]
    stamps = [name for name in others if is_time_name(name) or survey(table, name) == "time"]
    try:
        if len(stamps) == 1 and table.times(stamps[0], model.date_order):
            return options.model_copy(update={"time": stamps[0]})
    except BadInputError as error:
        warnings.append(Notice("time_not_used", f"The rows were taken in the table's order. {error}"))
    return options


def find_onset(
    whole: AnyModel,
    yardstick_of: Callable[[str | None], ReferenceDistribution],
    table: Table,
    options: OnsetOptions,
    name: str,
    version: int,
) -> Dated:
    """`yardstick_of` takes a recipe."""
    if options.rule == "binomial" and options.method != "anova_nn":
        raise BadInputError("rule=binomial applies to the network's calls. Add method=anova_nn, or leave the rule out.")
    if options.method == "anova_nn":
        check_for_networks(whole.report)
    warnings = list(table.source.notices)
    options, recipe = _with_time(whole, table, options, warnings), None
    if isinstance(whole, Recipes):
        dealt = deal_to(whole, Picker(table), options)
        options, code = options.model_copy(update={"run": dealt.run_column}), dealt.stretches[-1].code
        if code == UNSEEN:
            raise BadInputError(f"The last rows' {quote(whole.column.name)} is none of the model's recipes.")
        tables = {}
        for own, rows in dealt.tables.items():
            tables[own] = whole.reader_of(own).binding.read(rows, options, True)
            tables[own].origin = rows.rows
        model, recipe, bound = whole.models[code], whole.column.levels[code], tables[code]
        all_first_rows = np.concatenate([own.table_rows() for own in tables.values()])
    else:
        model, bound = whole, whole.binding.read(table, options, True)
        all_first_rows = bound.table_rows()
    sample, reference = bound.sample, yardstick_of(recipe)
    runs = sample.runs if sample.sizes is None else sample.runs[np.cumsum(sample.sizes) - 1]
    units = np.flatnonzero(runs == runs[-1])
    if len(units) < len(all_first_rows):
        warnings.append(Notice("several_runs", "The table has several runs. Only the last was searched."))
        sample = sample.take(units)

    networks = (model.networks or networks_for(model, reference.phase1, None)) if options.method == "anova_nn" else ()
    change, onset = locate(model, reference, sample, False, networks, options.rule == "binomial"), None
    if change:
        places = np.searchsorted(np.sort(all_first_rows), bound.table_rows()[units])
        row = units[change.start] if bound.rows is None else bound.rows[units[change.start]]
        onset = Onset(
            int(places[change.start]),
            [int(places[change.span].min()), int(places[change.span].max())],
            bound.times[row] if bound.times else None,
            bound.ids[row] if bound.ids else None,
            change.kind,
            change.variables,
        )
    network = (change and change.network) or (networks[0] if networks else None)
    return Dated(name, version, options.method, onset, network.report if network else None, warnings)
