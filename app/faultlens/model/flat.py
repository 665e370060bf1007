"""Verdicts as a flat table, one line each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from faultlens.arrays import Ints
from faultlens.charts.chart import Reading
from faultlens.model.report import Report
from faultlens.model.summary import summaries
from faultlens.model.verdicts import NOT_SCORED, STATUSES, Verdicts

FIELD_TYPES: dict[str, Any] = dict.fromkeys(
    ("id", "status", "subgroup", "recipe", "label", "missing", "summary"), pl.String
) | {
    "row": pl.Int64,
    "time": pl.Datetime("us", "UTC"),
    "size": pl.Int64,
    "known": pl.Boolean,
    "probability": pl.Float64,
}


def to_frame(verdicts: Verdicts, report: Report) -> pl.DataFrame:
    shown = [variable.name for variable in report.variables]
    status, missing, intake = verdicts.status, verdicts.missing(), verdicts.intake
    height = len(status)
    assert intake is not None

    def spread(rows: Ints | list[int], values: Sequence[Any], dtype: Any) -> pl.Series:
        places = np.full(height, len(values))
        places[rows[: len(values)]] = np.arange(len(values))
        return pl.Series([*values, None], dtype=dtype).gather(places)

    columns = {
        "row": pl.Series(intake.table_rows()),
        "id": pl.Series(intake.by_verdict(intake.ids) if intake.ids else [None] * height, dtype=pl.String),
        "time": pl.Series(
            intake.by_verdict(intake.times) if intake.times else [None] * height, dtype=pl.Datetime("us", "UTC")
        ),
        "status": pl.Series(STATUSES).gather(status),
    }
    if verdicts.sizes is not None:
        columns |= {"subgroup": pl.Series(intake.subgroup_names, dtype=pl.String), "size": pl.Series(verdicts.sizes)}
    if intake.recipes:
        columns["recipe"] = pl.Series(intake.by_verdict(intake.recipes), dtype=pl.String)
    for name in report.charts:
        reading = verdicts.charts.get(name) or Reading(*np.full((2, height), np.nan))
        columns[name] = pl.Series(np.where(status == NOT_SCORED, np.nan, reading.values), nan_to_null=True)
        columns[f"{name}_limit"] = pl.Series(reading.limits, nan_to_null=True)
    d = np.full((len(shown), height), np.nan)
    d[: len(verdicts.variables), verdicts.explained] = verdicts.blame.d.T
    by_name = dict.fromkeys(shown, d[-1]) | dict(zip(verdicts.variables, d, strict=False))
    columns |= {f"d_{name}": pl.Series(by_name[name], nan_to_null=True) for name in shown}
    for field, dtype in (("known", pl.Boolean), ("label", pl.String), ("probability", pl.Float64)):
        found = [getattr(diagnosis, field) for diagnosis in verdicts.diagnoses or ()]
        columns[field] = spread(verdicts.signalled, found, dtype)
    columns["missing"] = spread(list(missing), ["; ".join(names) for names in missing.values()], pl.String)
    columns["summary"] = pl.Series(summaries(verdicts, verdicts.ranking(0), missing), dtype=pl.String)
    return pl.DataFrame(columns)
