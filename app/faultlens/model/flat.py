"""Verdicts as a flat table, one line each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from faultlens.arrays import Ints
from faultlens.model.answer import summaries
from faultlens.model.verdicts import NOT_SCORED, STATUSES, Verdicts


def to_frame(verdicts: Verdicts, shown: Sequence[str]) -> pl.DataFrame:
    """`shown` orders the variables' d columns."""
    height, missing = len(verdicts.status), verdicts.missing()

    def spread(rows: Ints | list[int], values: Sequence[Any], dtype: Any) -> pl.Series:
        places = np.full(height, len(values))
        places[rows[: len(values)]] = np.arange(len(values))
        return pl.Series([*values, None], dtype=dtype).gather(places)

    columns = {
        "row": pl.Series(np.arange(height)),
        "id": pl.Series(verdicts.ids or [None] * height, dtype=pl.String),
        "time": pl.Series(verdicts.times or [None] * height, dtype=pl.Datetime("us", "UTC")),
        "status": pl.Series(STATUSES).gather(verdicts.status),
    }
    for name, reading in verdicts.charts.items():
        columns[name] = pl.Series(np.where(verdicts.status == NOT_SCORED, np.nan, reading.values), nan_to_null=True)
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
