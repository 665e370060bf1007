"""Stored verdicts as a flat table, with the columns of a `score` answer."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from faultlens.model.flat import FIELD_TYPES
from faultlens.model.report import Report
from faultlens.monitoring.records import StreamVerdict

_STREAM_TYPES = {"sequence": pl.Int64, "version": pl.Int64, "late": pl.Boolean, "alarm": pl.Int64}


def _line(verdict: StreamVerdict) -> dict[str, Any]:
    line = {name: getattr(verdict, name) for name in verdict.__struct_fields__}
    for name, chart in verdict.charts.items():
        line[name], line[f"{name}_limit"] = chart.value, chart.limit
    line |= {f"d_{entry.variable}": entry.d for entry in verdict.contributions}
    line |= {name: getattr(verdict.diagnosis, name, None) for name in ("known", "label", "probability")}
    return line | {"missing": "; ".join(verdict.missing) or None}


def to_frame(verdicts: Sequence[StreamVerdict], reports: Sequence[Report], **more: Any) -> pl.DataFrame:
    """`reports` are those of the versions that may appear, and `more` the types of further fields."""
    floats = {f"{name}{end}": pl.Float64 for report in reports for name in report.charts for end in ("", "_limit")}
    floats |= {f"d_{variable.name}": pl.Float64 for report in reports for variable in report.variables}
    first = ["row", "id", "time", "status"]
    first += ["subgroup", "size"] * any(report.subgroups for report in reports)
    first += ["recipe"] * any(report.recipes for report in reports)
    last = ["known", "label", "probability", "missing", "summary"]
    schema = {name: FIELD_TYPES[name] for name in first} | floats | {name: FIELD_TYPES[name] for name in last}
    schema |= _STREAM_TYPES | more
    lines = list(map(_line, verdicts))
    return pl.DataFrame({name: [line.get(name) for line in lines] for name in schema}, schema, strict=False)
