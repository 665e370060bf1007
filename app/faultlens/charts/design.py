"""From Phase-I measurements to a baseline and its charts, with the reason for each choice."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Bools, Ints
from faultlens.charts import traits
from faultlens.charts.chart import PhaseOne, Request
from faultlens.charts.estimate import estimate_baseline
from faultlens.charts.held_out import steps_of, trimmed
from faultlens.charts.levels import level_shares
from faultlens.charts.outliers import ROWS_A_VARIABLE, can_screen, screen
from faultlens.charts.registry import AnyChart
from faultlens.charts.rows import Rows, Sample, follow_runs, group_means, make_rows
from faultlens.charts.selection import choose_charts, fit_charts
from faultlens.errors import BadInputError, Notice, quote_all


class Design(NamedTuple):
    phase1: PhaseOne  # without the rows that were set aside
    order: Ints  # the sample's columns in the baseline's order
    charts: tuple[AnyChart, ...]
    set_aside: Bools  # for each row or subgroup of the sample
    set_aside_rows: Rows | None
    choices: tuple[str, ...]
    notices: tuple[Notice, ...]


def _estimate(
    sample: Sample, levels: list[int], request: Request, drifting: Ints | None = None
) -> tuple[PhaseOne, Ints]:
    """`drifting` is given for serial rows, and names columns of the sample."""
    values, sizes = sample.values, sample.sizes
    if sizes is not None:
        values = values - np.repeat(group_means(values, sizes), sizes, axis=0) + np.nanmean(values, axis=0)
    elif drifting is not None and len(drifting):
        values, lone = follow_runs(values, sample.runs, drifting, np.zeros((sample.runs.max() + 1, 1 + len(drifting))))
        values = values[~lone]
    baseline, order, shrunk_t2 = estimate_baseline(values, request.alpha, 1 if sizes is None else len(sizes))
    baseline = replace(
        baseline,
        level_shares=tuple(map(level_shares, sample.levels.T, levels)),
        serial=drifting is not None,
        drifting=() if drifting is None else tuple(np.flatnonzero(np.isin(order, drifting)).tolist()),
        group_size=0 if sizes is None else int(np.bincount(sizes).argmax()),
    )
    in_order = np.array_equal(order, np.arange(len(order)))
    rows = make_rows(baseline, sample if in_order else sample._replace(values=sample.values.take(order, axis=1)))
    return PhaseOne(rows, request, [], shrunk_t2), order


def _outliers(sample: Sample, levels: list[int], phase1: PhaseOne) -> tuple[Bools, list[Notice]]:
    """The rows to set aside. Unasked, only those that stand apart from an otherwise textbook process."""
    request, rows = phase1.request, phase1.rows
    count, nothing = len(rows.runs), np.zeros(len(rows.runs), np.bool_)
    if request.robust is False or (rows.subgroups is not None and not request.robust):
        return nothing, []
    points = rows.completed()
    if not can_screen(points):
        if request.robust:
            raise BadInputError(
                f"robust=true needs at least {ROWS_A_VARIABLE} rows or subgroups for each variable, 15 in all, and at "
                f"most 100 variables; here there are {count} for {points.shape[1]}. Send more, or use `exclude`."
            )
        return nothing, []
    outliers, stand_apart, by_distance, masked = screen(points)
    found = f"{outliers.sum()} of {count} Phase-I {'rows' if rows.subgroups is None else 'subgroups'}"
    if request.robust:
        return outliers, [Notice("outliers_set_aside", f"{found} were outliers and were left out.")] * bool(
            outliers.any()
        )
    chosen_here = not request.charts and request.limit_method == "auto"
    # In a short Phase I, outliers that the review lists anyway are the user's to exclude.
    if chosen_here and stand_apart and ((masked and by_distance) or count >= traits.FEWEST_FOR_SHAPE):
        rest = _estimate(sample.take(np.flatnonzero(~outliers)), levels, request)[0].rows
        if rest.baseline.free == rows.baseline.free and not (
            traits.non_normality(rest) or traits.serial_correlation(rest)
        ):
            detail = (
                f"{found} stand apart from the rest, and would have masked faults. They were left out, and are under "
                "phase1.outliers. If they are normal running, refit with robust=false, or fit each kind its own model."
            )
            return outliers, [Notice("masked_outliers" if masked else "outliers_set_aside", detail)]
    if masked and (stand_apart or outliers.mean() > 0.35):
        detail = (
            f"{found} lie far from the bulk, and mask each other. They were kept, which makes the chart less "
            "sensitive. If they were not normal running, refit with robust=true."
        )
        return nothing, [Notice("masked_outliers", detail)]
    return nothing, []


def _memory(phase1: PhaseOne) -> tuple[float | None, Ints]:
    """The lag-1 autocorrelation if it matters, and the drifting variables."""
    rows = phase1.rows
    correlation = traits.serial_correlation(rows) if len(rows.runs) >= traits.FEWEST_FOR_MEMORY else None
    # Differencing changes what is charted, so it is never applied to a chart that was asked for by name.
    may_drift = correlation and not phase1.request.charts and rows.subgroups is None and not rows.baseline.shrunk
    return correlation, traits.drifting_variables(rows) if may_drift else np.empty(0, np.int64)


def _oddity(phase1: PhaseOne) -> str | None:
    rows = phase1.rows
    if rows.subgroups is not None and len(rows.runs) >= 15 and traits.varies_between_subgroups(rows):
        return "subgroup means differ more than the rows within a subgroup explain"
    return traits.non_normality(rows) if len(rows.runs) >= traits.FEWEST_FOR_SHAPE else None


def design(sample: Sample, names: list[str], levels: list[int], request: Request) -> Design:
    """`levels` counts each category's levels."""
    phase1, order = _estimate(sample, levels, request)
    set_aside, notices = _outliers(sample, levels, phase1)
    outlying = sample.take(np.flatnonzero(set_aside))
    if set_aside.any():
        sample = sample.take(np.flatnonzero(~set_aside))
        phase1, order = _estimate(sample, levels, request)

    automatic, choices = request.limit_method == "auto", []
    correlation, drifting = _memory(phase1)
    oddity = None if correlation else _oddity(phase1)
    if correlation:
        finding = f"Each row resembles the last (autocorrelation up to {correlation:.2f})"
        if automatic and sample.sizes is None:
            drifters = [names[at] for at in order[drifting]]
            phase1, order = _estimate(sample, levels, request, order[drifting])
            if drifters:
                detail = f"{quote_all(drifters, 30)} drifted in Phase I. Each is charted as its change from row to row"
                notices.append(
                    Notice("drift", f"{detail}, so a jump signals, and a slow creep or a lone row's level does not.")
                )
        advice = (
            "Limits come from held-out stretches."
            if automatic
            else "Expect more false alarms than alpha; limit_method=auto allows for it."
        )
        notices.append(Notice("autocorrelation", f"{finding}. {advice}"))
        choices.append(f"{finding}, so textbook limits would be too tight.")
    elif oddity:
        choices.append(f"The rows are not normal: {oddity}.")
        if request.limit_method in ("f", "three_sigma"):
            notices.append(
                Notice("non_normal", f"{choices[0]} False alarms may not match alpha; limit_method=auto allows for it.")
            )
    elif len(phase1.rows.runs) >= traits.FEWEST_FOR_SHAPE:
        choices.append("The numbers look normal and independent, so exact limits apply.")
    else:
        choices.append("Phase I is too short to show its own tails, so the numbers are taken as normal.")

    textbook = not (correlation or oddity)
    if automatic and not textbook and sample.sizes is None:
        phase1.rows = phase1.rows.against(trimmed(phase1.rows, steps_of(phase1.rows)))
    parts = choose_charts(phase1.rows, request, normal=not oddity)
    charts = fit_charts(phase1, parts, textbook)
    if not request.charts:
        choices.append("Chosen: " + "; ".join(f"{chart.name} {chart.purpose}" for chart in charts) + ".")
    count = len(phase1.rows.runs)
    if (phase1.folds or request.limit_method == "kde") and count * request.alpha < (10 if correlation else 3):
        needed = int(np.ceil((10 if correlation else 3) / request.alpha))
        detail = f"Phase I is too short for alpha {request.alpha:g}: it has {count} rows and needs about {needed:,}."
        notices.append(
            Notice("short_phase1", f"{detail} False alarms may differ from alpha by a factor of two or more.")
        )
    outlying = outlying._replace(values=outlying.values.take(order, axis=1))
    apart = make_rows(phase1.rows.baseline, outlying) if set_aside.any() else None
    return Design(phase1, order, charts, set_aside, apart, tuple(choices), tuple(notices))
