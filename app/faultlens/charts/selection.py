"""Which charts a model keeps, how they share alpha, and how each gets its limit."""

from typing import cast

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.charts.chart import Chart, PhaseOne, Request
from faultlens.charts.held_out import held_out_values, make_folds, with_held_out_limits
from faultlens.charts.quantiles import bootstrap_point, kde_point
from faultlens.charts.registry import CHARTS, AnyChart
from faultlens.charts.rows import Rows
from faultlens.charts.traits import FEWEST_FOR_SHAPE
from faultlens.errors import BadInputError

LEVELS_SHARE = 0.25  # at most; what the levels chart does not spend goes to the others


def choose_charts(rows: Rows, request: Request, normal: bool) -> dict[str, float]:
    """Each chart's part of alpha."""
    baseline = rows.baseline
    if request.charts:
        return dict.fromkeys(request.charts, 1 / len(request.charts))
    if request.components:
        return {"pca_mix": 0.5, "spe": 0.5}
    if baseline.group_size:
        return {"t2": 0.5, "spread": 0.5}
    if baseline.serial:
        return {"t2": 0.5, "ewma": 0.5}
    if not normal and request.limit_method == "auto":
        # Under very heavy tails T²'s limit is too high to catch much, and alpha spent on it is wasted.
        tail = np.quantile(baseline.t2(rows.deviations[:20_000])[0], 0.99)
        share = 0.1 if tail > 10 * scipy.special.chdtri(baseline.free, 0.01) else 0.3
        return {"t2": share, "surprisal": 1 - share}
    return {"t2": 1}


def _check_suits(kind: type[Chart], grouped: bool) -> None:
    if not (kind.for_subgroups if grouped else kind.for_rows):
        advice = "Leave out the subgroup option" if grouped else "Add subgroup=COLUMN or subgroup_size=N"
        raise BadInputError(
            f"chart={kind.name} is not for {'subgroups' if grouped else 'single rows'}. {advice}, or use chart=spread."
        )


def _with_sample_limit(chart: Chart, alpha: float, phase1: PhaseOne) -> Chart:
    """The published KDE limit uses the fitted rows' own values; the bootstrap uses held-out ones."""
    if phase1.request.limit_method == "kde":
        reading = chart.read(phase1.rows)
        values = (reading.values / reading.limits)[phase1.rows.scorable & ~np.isnan(reading.values)]
        limit, basis = kde_point(values, alpha)
    else:
        values = held_out_values(chart, phase1)
        values = values[~np.isnan(values)]
        limit, basis = bootstrap_point(values, alpha), "Mean bootstrap percentile of held-out values"
    return chart.with_limit(
        max(limit, 1e-12), alpha, f"{basis}, {len(values)} {'subgroups' if phase1.rows.subgroups else 'rows'}"
    )


def fit_charts(phase1: PhaseOne, parts: dict[str, float], textbook: bool) -> tuple[AnyChart, ...]:
    """`textbook` says that theory describes the rows. Adds folds to `phase1` if a limit needs them."""
    rows, request, alpha = phase1.rows, phase1.request, phase1.request.alpha
    baseline, method, kinds = rows.baseline, request.limit_method, [CHARTS[name] for name in parts]
    for kind in kinds:
        _check_suits(kind, bool(baseline.group_size))

    def need_folds() -> None:
        phase1.folds = phase1.folds or make_folds(rows, trim=not textbook and method == "auto")

    helpers = [
        CHARTS[name].prepare(rows, phase1)
        for name, needed in (
            ("relations", baseline.free < baseline.size),
            ("stuck", baseline.group_size),
            ("wander", baseline.drifting),
        )
        if needed
    ]
    if baseline.level_shares and "surprisal" not in parts:
        # Beside a chart that reads levels itself, this one only reports new ones.
        share = 0 if any(kind.reads_levels for kind in kinds) else LEVELS_SHARE
        levels = CHARTS["levels"].prepare(rows, phase1).with_exact_limit(phase1, share * alpha)
        assert levels is not None
        helpers.append(levels)
        alpha -= levels.alpha

    if method == "bootstrap" or (method == "auto" and not textbook) or any(kind.needs_folds for kind in kinds):
        need_folds()
    charts = {name: kind.prepare(rows, phase1) for name, kind in zip(parts, kinds, strict=True)}
    # Indicators are not normal, however normal the numbers are.
    mixed = bool(baseline.level_shares) and len(rows.runs) >= FEWEST_FOR_SHAPE
    unset = []
    for name, chart in charts.items():
        fitted = None
        if method in ("kde", "bootstrap"):
            fitted = _with_sample_limit(chart, alpha * parts[name], phase1)
        elif (
            method != "auto"
            or (textbook and not (mixed and chart.reads_levels))
            or (request.run_length and "run_length" in chart.options)
        ):
            fitted = chart.with_exact_limit(phase1, alpha * parts[name])
            fitted = fitted and replace(fitted, exact=True)
        if fitted is None:
            unset.append(name)
        else:
            charts[name] = fitted
    if unset:
        need_folds()
        charts |= {name: CHARTS[name].prepare(rows, phase1) for name in unset}
        limited = with_held_out_limits(
            [charts[name] for name in unset], [alpha * parts[name] for name in unset], phase1
        )
        charts.update(zip(unset, limited, strict=True))
    return cast(tuple[AnyChart, ...], (*charts.values(), *helpers))
