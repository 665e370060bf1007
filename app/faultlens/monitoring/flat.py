"""Stored verdicts as a flat table: the columns of a `score` answer, then the stream's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from faultlens.charts.rows import group_means
from faultlens.coded import Coded
from faultlens.model.flat import KINDS, column_names
from faultlens.model.report import Report
from faultlens.monitoring.arrivals import numbers_in
from faultlens.monitoring.records import Observation, StreamVerdict
from faultlens.tables.write import Cells, Flat, Kind

_OWN: dict[str, Kind] = {"sequence": "count", "version": "count", "late": "flag", "alarm": "count"}


def _line(verdict: StreamVerdict) -> dict[str, Any]:
    line = {name: getattr(verdict, name) for name in verdict.__struct_fields__}
    for name, chart in verdict.charts.items():
        line[name], line[f"{name}_limit"] = chart.value, chart.limit
    line |= {f"d_{entry.variable}": entry.d for entry in verdict.contributions}
    line |= {name: getattr(verdict.diagnosis, name, None) for name in ("known", "label", "probability")}
    return line | {"missing": "; ".join(verdict.missing) or None}


def with_values(flat: Flat, observations: Sequence[Observation], reports: Sequence[Report]) -> Flat:
    """Adds each monitored number as it was measured; for a subgroup, its mean."""
    cells = [row for own in observations for row in own.rows]
    sizes = np.array([len(own.rows) for own in observations], np.int64)
    names = dict.fromkeys(own.name for report in reports for own in report.variables if own.kind == "numeric")
    return flat | {f"value_{name}": group_means(np.array(numbers_in(cells, name), float), sizes) for name in names}


def stored_to_flat(verdicts: Sequence[StreamVerdict], reports: Sequence[Report], **more: Kind) -> Flat:
    """`reports` are those of the versions that may appear, and `more` names further fields."""
    lines, kinds, flat = list(map(_line, verdicts)), KINDS | _OWN | more, Flat()
    for name in (*column_names(reports, summary=True), *_OWN, *more):
        cells = [line.get(name) for line in lines]
        flat[name] = (
            Cells(kinds[name], Coded.of(cells))
            if name in kinds
            else np.array(cells, int if name in ("row", "size") else float)
        )
    return flat
