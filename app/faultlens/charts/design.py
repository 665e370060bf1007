"""From Phase-I measurements to a baseline and its charts, with the reason for each choice."""

from typing import NamedTuple

import numpy as np

from faultlens.arrays import Bools, Ints
from faultlens.charts import traits
from faultlens.charts.chart import PhaseOne, Request
from faultlens.charts.held_out import steps_of, trimmed
from faultlens.charts.phase_one import estimate_phase_one
from faultlens.charts.registry import AnyChart
from faultlens.charts.rows import Rows, Sample, make_rows
from faultlens.charts.selection import choose_charts, fit_charts
from faultlens.charts.set_aside import outliers_to_set_aside
from faultlens.charts.wander import RANGES
from faultlens.errors import Notice, quote_all


class Design(NamedTuple):
    phase1: PhaseOne  # without the rows that were set aside
    order: Ints  # the sample's columns in the baseline's order
    charts: tuple[AnyChart, ...]
    set_aside: Bools  # for each row or subgroup of the sample
    set_aside_rows: Rows | None
    choices: tuple[str, ...]
    notices: tuple[Notice, ...]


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
    return traits.non_normality(rows) if rows.baseline.rows >= traits.FEWEST_FOR_SHAPE else None


def design(sample: Sample, names: list[str], levels: list[int], request: Request) -> Design:
    """`levels` counts each category's levels."""
    phase1, order = estimate_phase_one(sample, levels, request)
    set_aside, notices = outliers_to_set_aside(sample, levels, phase1)
    outlying = sample.take(np.flatnonzero(set_aside))
    if set_aside.any():
        sample = sample.take(np.flatnonzero(~set_aside))
        phase1, order = estimate_phase_one(sample, levels, request)

    automatic, choices = request.limit_method == "auto", []
    correlation, drifting = _memory(phase1)
    oddity = None if correlation else _oddity(phase1)
    if correlation:
        finding = f"Each row resembles the last (autocorrelation up to {correlation:.2f})"
        if automatic and sample.sizes is None:
            drifters = [names[at] for at in order[drifting]]
            phase1, order = estimate_phase_one(sample, levels, request, order[drifting])
            if drifters:
                detail = f"{quote_all(drifters, 30)} drifted in Phase I. Each is charted as its change from row to row"
                notices.append(
                    Notice(
                        "drift",
                        f"{detail}, so a jump signals; its level only {RANGES:g} ranges away.",
                    )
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
    elif phase1.rows.baseline.rows >= traits.FEWEST_FOR_SHAPE:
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
        detail = (
            f"Phase I is too short for alpha {request.alpha:g}: it has {count} verdicts and needs about {needed:,}."
        )
        notices.append(
            Notice("short_phase1", f"{detail} False alarms may differ from alpha by a factor of two or more.")
        )
    outlying = outlying._replace(values=outlying.values.take(order, axis=1))
    apart = make_rows(phase1.rows.baseline, outlying) if set_aside.any() else None
    return Design(phase1, order, charts, set_aside, apart, tuple(choices), tuple(notices))
