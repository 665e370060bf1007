"""Training the published onset network for a model of subgroups."""

import numpy as np
from msgspec.structs import replace

from faultlens.baseline.rows import Rows, make_rows
from faultlens.charts.spread import scale_scores
from faultlens.errors import BadInputError
from faultlens.model.bundle import Bundle, PhaseOneRows
from faultlens.model.options import RoleOptions, TrainOptions
from faultlens.model.partition import Model
from faultlens.model.report import Report
from faultlens.model.training.labelled import read_labels
from faultlens.onset.network import Network, fit_networks
from faultlens.tables.table import Table

_REFERENCE_ROWS = 50_000
FEWEST_SHIFTED = 20


def phase_one_rows(model: Model, stored: PhaseOneRows) -> Rows:
    """The last rows or subgroups of Phase I, without those that `exclude` left out."""
    table, excluded, size = stored.table(), model.report.phase1.excluded, model.baseline.group_size
    values = table.numbers(model.binding.numbers)
    # An excluded row keeps its place until the subgroups are formed, or every later one would shift.
    values[[row for row in excluded if row < table.height]] = np.nan
    bound = model.binding.read(table, RoleOptions(), True, values=values)
    firsts = np.arange(table.height) if bound.rows is None else bound.rows
    units = np.flatnonzero(~np.isin(firsts, excluded))[-max(_REFERENCE_ROWS // max(size, 1), 100) :]
    return make_rows(model.baseline, bound.sample.take(units))


def check_for_networks(report: Report) -> None:
    if not report.subgroups:
        raise BadInputError(
            "anova_nn needs a model of subgroups. Fit one with `subgroup` or `subgroup_size`, or use method=auto."
        )


def networks_for(model: Model, phase1: Rows, shifted: Rows | None) -> tuple[Network, ...]:
    check_for_networks(model.report)
    assert phase1.subgroups is not None
    return fit_networks(model.baseline, model.variables, phase1.subgroups, shifted and shifted.subgroups)


def train_network(bundle: Bundle, table: Table | None, options: TrainOptions) -> Bundle:
    """On the table's shifted subgroups if it has some, else on shifts simulated from Phase I."""
    model, shifted = bundle.model, None
    if table is not None and model.baseline.group_size:
        labelled = table.find(options.label) is not None or options.label != "label"
        labels = read_labels(table, options, ()) if labelled else ["shifted"] * table.height
        if len(rows := np.flatnonzero([label is not None for label in labels])):
            shifted = make_rows(model.baseline, model.binding.read(table, options, True, kept=rows).sample)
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
    networks = networks_for(model, phase_one_rows(model, bundle.phase1), shifted)
    return replace(
        bundle, model=replace(model, networks=networks, report=replace(model.report, network=networks[0].report))
    )
