"""Verdicts as a flat table, one line each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from faultlens.arrays import Ints
from faultlens.model.summary import summaries
from faultlens.model.verdicts import NOT_SCORED, STATUSES, Verdicts


def to_frame(verdicts: Verdicts, shown: Sequence[str]) -> pl.DataFrame:
    """`shown` orders the variables' d columns."""
    status, missing, intake = verdicts.status, verdicts.missing(), verdicts.intake
    height = len(status)
    assert intake is not None

    def spread(rows: Ints | list[int], values: Sequence[Any], dtype: Any) -> pl.Series:
        places = np.full(height, len(values))
        places[rows[: len(values)]] = np.arange(len(values))
        return pl.Series([*values, None], dtype=dtype).gather(places)

    columns = {
        "row": pl.Series(np.arange(height) if intake.rows is None else intake.rows),
        "id": pl.Series(intake.by_verdict(intake.ids) if intake.ids else [None] * height, dtype=pl.String),
        "time": pl.Series(
            intake.by_verdict(intake.times) if intake.times else [None] * height, dtype=pl.Datetime("us", "UTC")
        ),
        "status": pl.Series(STATUSES).gather(status),
    }
    if verdicts.sizes is not None:
        columns |= {"subgroup": pl.Series(intake.subgroup_names, dtype=pl.String), "size": pl.Series(verdicts.sizes)}
    for name, reading in verdicts.charts.items():
        columns[name] = pl.Series(np.where(status == NOT_SCORED, np.nan, reading.values), nan_to_null=True)
        columns[f"{name}_limit"] = pl.Series(reading.limits)
    d = np.full((len(shown), height), np.nan)
    d[:, verdicts.explained] = verdicts.blame.d.T
    by_name = dict(zip(verdicts.variables, d, strict=True))
    columns |= {f"d_{name}": pl.Series(by_name[name], nan_to_null=True) for name in shown}
    for field, dtype in (("known", pl.Boolean), ("label", pl.String), ("probability", pl.Float64)):
        found = [getattr(diagnosis, field) for diagnosis in verdicts.diagnoses or ()]
        columns[field] = spread(verdicts.signalled, found, dtype)
    columns["missing"] = spread(list(missing), ["; ".join(names) for names in missing.values()], pl.String)
    columns["summary"] = pl.Series(summaries(verdicts, verdicts.ranking(0), missing), dtype=pl.String)
    return pl.DataFrame(columns)
