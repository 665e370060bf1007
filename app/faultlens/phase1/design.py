"""From Phase-I measurements to a baseline and its charts, with the reason for each choice."""

from typing import NamedTuple, cast

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Bools, Ints
from faultlens.baseline.categories import level_shares
from faultlens.baseline.estimate import estimate_baseline
from faultlens.baseline.rows import Rows, Sample, follow_runs, group_means, make_rows
from faultlens.charts.chart import Chart, ChartOptions, PhaseOne
from faultlens.charts.registry import CHARTS, AnyChart
from faultlens.charts.wander import RANGES
from faultlens.errors import BadInputError, Notice, quote_all
from faultlens.phase1 import assumptions
from faultlens.phase1.assumptions import FEWEST_FOR_SHAPE
from faultlens.phase1.limits import (
    bootstrap_point,
    held_out_values,
    kde_point,
    make_folds,
    steps_of,
    trimmed,
    with_held_out_limits,
)
from faultlens.phase1.outliers import outliers_to_set_aside


def estimate_phase_one(
    sample: Sample, levels: list[int], options: ChartOptions, drifting: Ints | None = None
) -> tuple[PhaseOne, Ints]:
    """`drifting` is given for serial rows, and names columns of the sample."""
    values, sizes = sample.values, sample.sizes
    if sizes is not None:
        values = values - np.repeat(group_means(values, sizes), sizes, axis=0) + np.nanmean(values, axis=0)
    elif drifting is not None and len(drifting):
        values, lone = follow_runs(values, sample.runs, drifting, np.zeros((sample.runs.max() + 1, 1 + len(drifting))))
        values = values[~lone]
    baseline, order, shrunk_t2 = estimate_baseline(values, options.alpha, 1 if sizes is None else len(sizes))
    baseline = replace(
        baseline,
        level_shares=tuple(map(level_shares, sample.levels.T, levels)),
        serial=drifting is not None,
        drifting=() if drifting is None else tuple(np.flatnonzero(np.isin(order, drifting)).tolist()),
        group_size=0 if sizes is None else int(np.bincount(sizes).argmax()),
    )
    in_order = np.array_equal(order, np.arange(len(order)))
    rows = make_rows(baseline, sample if in_order else sample._replace(values=sample.values.take(order, axis=1)))
    return PhaseOne(rows, options, [], shrunk_t2), order


LEVELS_SHARE = 0.25  # at most; what the levels chart does not spend goes to the others


def choose_charts(rows: Rows, options: ChartOptions, normal: bool) -> dict[str, float]:
    """Each chart's part of alpha."""
    baseline = rows.baseline
    if options.charts:
        return dict.fromkeys(options.charts, 1 / len(options.charts))
    if options.components:
        return {"pca_mix": 0.5, "spe": 0.5}
    if baseline.group_size:
        return {"t2": 0.5, "spread": 0.5}
    if baseline.serial:
        return {"t2": 0.5, "ewma": 0.5}
    if not normal and options.limit_method == "auto":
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
    if phase1.options.limit_method == "kde":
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
    rows, options, alpha = phase1.rows, phase1.options, phase1.options.alpha
    baseline, method, kinds = rows.baseline, options.limit_method, [CHARTS[name] for name in parts]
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
            or (options.run_length and "run_length" in chart.options)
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
    correlation = assumptions.serial_correlation(rows) if len(rows.runs) >= assumptions.FEWEST_FOR_MEMORY else None
    # Differencing changes what is charted, so it is never applied to a chart that was asked for by name.
    may_drift = correlation and not phase1.options.charts and rows.subgroups is None and not rows.baseline.shrunk
    return correlation, assumptions.drifting_variables(rows) if may_drift else np.empty(0, np.int64)


def _oddity(phase1: PhaseOne) -> str | None:
    rows = phase1.rows
    if rows.subgroups is not None and len(rows.runs) >= 15 and assumptions.varies_between_subgroups(rows):
        return "subgroup means differ more than the rows within a subgroup explain"
    return assumptions.non_normality(rows) if rows.baseline.rows >= assumptions.FEWEST_FOR_SHAPE else None


def design(sample: Sample, names: list[str], levels: list[int], options: ChartOptions) -> Design:
    """`levels` counts each category's levels."""
    phase1, order = estimate_phase_one(sample, levels, options)
    set_aside, notices = outliers_to_set_aside(
        sample, phase1, lambda rest: estimate_phase_one(rest, levels, options)[0].rows
    )
    outlying = sample.take(np.flatnonzero(set_aside))
    if set_aside.any():
        sample = sample.take(np.flatnonzero(~set_aside))
        phase1, order = estimate_phase_one(sample, levels, options)

    automatic, choices = options.limit_method == "auto", []
    correlation, drifting = _memory(phase1)
    oddity = None if correlation else _oddity(phase1)
    if correlation:
        finding = f"Each row resembles the last (autocorrelation up to {correlation:.2f})"
        if automatic and sample.sizes is None:
            drifters = [names[at] for at in order[drifting]]
            phase1, order = estimate_phase_one(sample, levels, options, order[drifting])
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
        if options.limit_method in ("f", "three_sigma"):
            notices.append(
                Notice("non_normal", f"{choices[0]} False alarms may not match alpha; limit_method=auto allows for it.")
            )
    elif phase1.rows.baseline.rows >= assumptions.FEWEST_FOR_SHAPE:
        choices.append("The numbers look normal and independent, so exact limits apply.")
    else:
        choices.append("Phase I is too short to show its own tails, so the numbers are taken as normal.")

    textbook = not (correlation or oddity)
    if automatic and not textbook and sample.sizes is None:
        phase1.rows = phase1.rows.against(trimmed(phase1.rows, steps_of(phase1.rows)))
    parts = choose_charts(phase1.rows, options, normal=not oddity)
    charts = fit_charts(phase1, parts, textbook)
    if not options.charts:
        choices.append("Chosen: " + "; ".join(f"{chart.name} {chart.purpose}" for chart in charts) + ".")
    count = len(phase1.rows.runs)
    if (phase1.folds or options.limit_method == "kde") and count * options.alpha < (10 if correlation else 3):
        needed = int(np.ceil((10 if correlation else 3) / options.alpha))
        detail = (
            f"Phase I is too short for alpha {options.alpha:g}: it has {count} verdicts and needs about {needed:,}."
        )
        notices.append(
            Notice("short_phase1", f"{detail} False alarms may differ from alpha by a factor of two or more.")
        )
    outlying = outlying._replace(values=outlying.values.take(order, axis=1))
    apart = make_rows(phase1.rows.baseline, outlying) if set_aside.any() else None
    return Design(phase1, order, charts, set_aside, apart, tuple(choices), tuple(notices))
