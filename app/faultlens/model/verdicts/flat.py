"""Verdicts as a flat table, one line each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from faultlens.arrays import Ints
from faultlens.coded import Coded
from faultlens.model.report import Report
from faultlens.model.verdicts.columns import NOT_SCORED, STATUSES, Verdicts
from faultlens.model.verdicts.summary import summaries
from faultlens.tables.write import Cells, CellType, Flat

# The other columns are numbers.
KINDS: dict[str, CellType] = {"time": "time", "known": "flag", "status": "code", "label": "code"}
KINDS |= dict.fromkeys(("id", "subgroup", "recipe", "missing", "summary"), "text")


def column_names(reports: Sequence[Report], summary: bool) -> list[str]:
    """For verdicts of any of these versions."""
    names = ["row", "id", "time", "status"]
    names += ["subgroup", "size"] * any(report.subgroups for report in reports)
    names += ["recipe"] * any(report.recipes for report in reports)
    names += [chart + end for report in reports for chart in report.charts for end in ("", "_limit")]
    names += [f"d_{variable.name}" for report in reports for variable in report.variables]
    return list(dict.fromkeys([*names, "known", "label", "probability", "missing", *["summary"] * summary]))


def to_flat(verdicts: Verdicts, report: Report, summary: bool) -> Flat:
    status, missing, bound, height = verdicts.status, verdicts.missing(), verdicts.bound, len(verdicts.signals)
    assert bound is not None
    nothing: Coded[Any] = Coded([None], np.zeros(height, np.int64))

    def spread(rows: Ints | list[int], values: Sequence[Any], codes: Ints) -> Coded[Any]:
        everywhere = np.full(height, len(values))
        everywhere[rows] = codes
        return Coded([*values, None], everywhere)

    given = {"id": bound.ids, "time": bound.times, "recipe": bound.recipes}
    coded: dict[str, Coded[Any]] = {name: Coded.of(bound.by_verdict(cells)) for name, cells in given.items() if cells}
    coded["status"] = Coded(STATUSES, status)
    numbers: Flat = {"row": bound.table_rows()}
    if verdicts.sizes is not None:
        numbers["size"], coded["subgroup"] = verdicts.sizes, Coded.of(bound.subgroup_names or ())
    for name, reading in verdicts.charts.items():
        numbers[name], numbers[f"{name}_limit"] = np.where(status == NOT_SCORED, np.nan, reading.values), reading.limits
    if len(verdicts.explained) == height:
        d = verdicts.contributions.d.T.copy()
    else:
        d = np.full((len(verdicts.variables), height), np.nan)
        d[:, verdicts.explained] = verdicts.contributions.d.T
    numbers |= {f"d_{name}": own for name, own in zip(verdicts.variables, d, strict=True)}
    if verdicts.diagnoses:
        found, codes = spread(verdicts.signalled, *verdicts.diagnoses)
        coded["known"] = Coded([own and own.known for own in found], codes)
        coded["label"] = Coded([own and own.label for own in found], codes)
        numbers["probability"] = np.array([own and own.probability for own in found], np.float64)[codes]
    if missing:
        coded["missing"] = spread(
            list(missing), ["; ".join(names) for names in missing.values()], np.arange(len(missing))
        )
    if summary:
        coded["summary"] = summaries(verdicts, verdicts.ranking(0), missing)
    return {
        name: Cells(KINDS[name], coded.get(name, nothing))
        if name in KINDS
        else numbers[name]
        if name in numbers
        else np.full(height, np.nan)
        for name in column_names([report], summary)
    }
