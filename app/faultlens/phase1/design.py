"""Designing a monitor: from Phase-I measurements to a baseline and its charts, with the reason for each choice.

Phase I is the good period that the user supplies. `design` takes it through five steps:

1. Estimate a baseline from all of the rows (`estimate_phase_one`).
2. Look for outliers, and estimate again without those that are set aside (outliers.py).
3. Check whether the rows are independent and normal (assumptions.py). Serial rows get a baseline that follows runs
   and differences the drifting variables. Single rows that fail either check get a trimmed_baseline estimate.
4. Choose the charts, and share alpha among them (`choose_charts`).
5. Add the guards and set each limit (`fit_charts`). By default a limit comes from theory if the checks passed, and
   from held-out rows if they did not (limits.py).

The user's options override steps 2 to 5. The policy is a heuristic of ours, which docs/charts.md sets out.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import Bools, Ints
from faultlens.baseline.categories import level_shares
from faultlens.baseline.estimate import estimate_baseline
from faultlens.baseline.rows import Rows, Sample, follow_runs, group_means, make_rows
from faultlens.charts.chart import Chart, ChartOptions, PhaseOne
from faultlens.charts.ewma import Ewma
from faultlens.charts.pca_mix import PcaMix, SquaredPredictionError
from faultlens.charts.registry import CHARTS, GUARDS, AnyChart
from faultlens.charts.spread import Spread
from faultlens.charts.surprisal import Surprisal
from faultlens.charts.t2 import HotellingT2
from faultlens.charts.wander import RANGES
from faultlens.errors import BadInputError, Notice, quote_all
from faultlens.phase1 import assumptions
from faultlens.phase1.limits import (
    bootstrap_limit,
    gauge_steps_of,
    held_out_values,
    kde_limit,
    make_folds,
    trimmed_baseline,
    with_held_out_limits,
)
from faultlens.phase1.outliers import outliers_to_set_aside

_T2_SHARE = 0.3  # T²'s share of alpha on rows that are not normal; the surprisal chart has the rest
_T2_SHARE_HEAVY_TAILS = 0.1  # under very heavy tails T²'s limit is too high to catch much, so it gets less
_TAIL_QUANTILE = 0.99  # the tail of T² is measured at this quantile
_TAIL_ALPHA = 0.01  # and compared with the χ² point that has this much above it
_HEAVY_TAIL_RATIO = 10  # tails are very heavy if the first is this many times the second
_FEWEST_EXCEEDANCES = 3  # a limit from the data is unsure unless Phase I should hold this many values above it
_FEWEST_SERIAL_EXCEEDANCES = 10  # serial values pass a limit several at a time, so more are needed

# Work and message budgets.
_TAIL_ROWS = 20_000
_MOST_NAMED = 30  # drifting variables named in a warning


def estimate_phase_one(
    sample: Sample, levels: list[int], options: ChartOptions, drifting: Ints | None = None
) -> tuple[PhaseOne, Ints]:
    """Estimate a baseline, and return the sample standardised against it, with the baseline's order of columns.

    `levels` counts each category's levels. Giving `drifting`, even empty, marks the rows as serial. It holds the
    indices of the sample's columns that are to be differenced.
    """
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


def _equal_shares(chart_types: Sequence[type[Chart]]) -> dict[type[Chart], float]:
    return dict.fromkeys(chart_types, 1 / len(chart_types))


def choose_charts(rows: Rows, options: ChartOptions, normal: bool) -> dict[type[Chart], float]:
    """Return the charts to fit, each with its share of alpha. The guards are added later."""
    baseline = rows.baseline
    if options.charts:
        return _equal_shares([CHARTS[name] for name in options.charts])
    if options.components:
        return _equal_shares([PcaMix, SquaredPredictionError])
    if baseline.group_size:
        return _equal_shares([HotellingT2, Spread])
    if baseline.serial:
        return _equal_shares([HotellingT2, Ewma])
    if not normal and options.limit_method == "auto":
        tail = np.quantile(baseline.t2(rows.deviations[:_TAIL_ROWS])[0], _TAIL_QUANTILE)
        is_heavy = tail > _HEAVY_TAIL_RATIO * scipy.special.chdtri(baseline.free, _TAIL_ALPHA)
        share = _T2_SHARE_HEAVY_TAILS if is_heavy else _T2_SHARE
        return {HotellingT2: share, Surprisal: 1 - share}
    return {HotellingT2: 1}


def _check_suits(chart_type: type[Chart], grouped: bool) -> None:
    """Refuse a chart for subgroups on single rows, and the reverse."""
    if not (chart_type.for_subgroups if grouped else chart_type.for_rows):
        advice = "Leave out the subgroup option" if grouped else "Add subgroup=COLUMN or subgroup_size=N"
        units = "subgroups" if grouped else "single rows"
        raise BadInputError(f"chart={chart_type.name} is not for {units}. {advice}, or use chart=spread.")


def _with_sample_limit(chart: Chart, alpha: float, phase1: PhaseOne) -> Chart:
    """Set a KDE limit from the fitted rows' values, as published, or a bootstrap limit from held-out ones."""
    if phase1.options.limit_method == "kde":
        reading = chart.read(phase1.rows)
        values = (reading.values / reading.limits)[phase1.rows.scorable & ~np.isnan(reading.values)]
        limit, basis = kde_limit(values, alpha)
    else:
        values = held_out_values(chart, phase1)
        values = values[~np.isnan(values)]
        limit, basis = bootstrap_limit(values, alpha), "Mean bootstrap percentile of held-out values"
    return chart.with_limit(
        max(limit, 1e-12), alpha, f"{basis}, {len(values)} {'subgroups' if phase1.rows.subgroups else 'rows'}"
    )


def fit_charts(phase1: PhaseOne, shares: dict[type[Chart], float], textbook: bool) -> tuple[AnyChart, ...]:
    """Fit the chosen charts and set their limits, and return them followed by the guards.

    The charts share the alpha that the guards do not spend. `textbook` says that the rows passed the assumption
    checks, so that theory describes them. A chart that gets no limit from `limit_method` or from theory gets one
    from held-out rows. Folds are added to `phase1` if they are needed.
    """
    rows, options, alpha = phase1.rows, phase1.options, phase1.options.alpha
    baseline, method = rows.baseline, options.limit_method
    for chart_type in shares:
        _check_suits(chart_type, bool(baseline.group_size))

    def need_folds() -> None:
        phase1.folds = phase1.folds or make_folds(rows, trim=not textbook and method == "auto")

    guards = [guard for guard_type in GUARDS if (guard := guard_type.as_guard(phase1, shares)) is not None]
    alpha -= sum(guard.alpha for guard in guards)

    if (
        method == "bootstrap"
        or (method == "auto" and not textbook)
        or any(chart_type.needs_folds for chart_type in shares)
    ):
        need_folds()
    charts = {chart_type: chart_type.prepare(rows, phase1) for chart_type in shares}
    # Indicators are not normal, however normal the numbers are.
    mixed = bool(baseline.level_shares) and len(rows.runs) >= assumptions.FEWEST_FOR_SHAPE
    unset = []
    for chart_type, chart in charts.items():
        fitted = None
        if method in ("kde", "bootstrap"):
            fitted = _with_sample_limit(chart, alpha * shares[chart_type], phase1)
        elif (
            method != "auto"
            or (textbook and not (mixed and chart.reads_levels))
            or (options.run_length and "run_length" in chart.options)
        ):
            fitted = chart.with_exact_limit(phase1, alpha * shares[chart_type])
            fitted = fitted and replace(fitted, exact=True)
        if fitted is None:
            unset.append(chart_type)
        else:
            charts[chart_type] = fitted
    if unset:
        need_folds()
        # Prepare these again, since a chart may learn from folds that were made only now.
        charts |= {chart_type: chart_type.prepare(rows, phase1) for chart_type in unset}
        limited = with_held_out_limits(
            [charts[chart_type] for chart_type in unset], [alpha * shares[chart_type] for chart_type in unset], phase1
        )
        charts.update(zip(unset, limited, strict=True))
    return cast(tuple[AnyChart, ...], (*charts.values(), *guards))


class Design(NamedTuple):
    """The outcome of Phase I: a baseline with its rows and charts, and what to tell the user about them."""

    phase1: PhaseOne  # without the rows that were set aside
    order: Ints  # the sample's columns in the baseline's order
    charts: tuple[AnyChart, ...]
    set_aside: Bools  # for each row or subgroup of the sample
    set_aside_rows: Rows | None  # those rows, standardised against the final baseline
    choices: tuple[str, ...]  # sentences for the report that say what was found and chosen
    notices: tuple[Notice, ...]


def _serial_structure(phase1: PhaseOne) -> tuple[float | None, Ints]:
    """Return the lag-1 autocorrelation if it matters, and the indices of the drifting variables."""
    rows = phase1.rows
    correlation = assumptions.serial_correlation(rows) if len(rows.runs) >= assumptions.FEWEST_FOR_MEMORY else None
    # Differencing changes what is charted, so it is never applied to a chart that was asked for by name.
    may_drift = correlation and not phase1.options.charts and rows.subgroups is None and not rows.baseline.shrunk
    return correlation, assumptions.drifting_variables(rows) if may_drift else np.empty(0, np.int64)


def _non_normality(phase1: PhaseOne) -> str | None:
    """Describe how independent rows or subgroups depart from the normal model, or return None."""
    rows = phase1.rows
    has_subgroups = rows.subgroups is not None and len(rows.runs) >= assumptions.FEWEST_SUBGROUPS
    if has_subgroups and assumptions.varies_between_subgroups(rows):
        return "subgroup means differ more than the rows within a subgroup explain"
    return assumptions.non_normality(rows) if rows.baseline.rows >= assumptions.FEWEST_FOR_SHAPE else None


def design(sample: Sample, names: list[str], levels: list[int], options: ChartOptions) -> Design:
    """Design the monitor for a Phase-I sample, by the steps at the top of this module.

    `names` are those of the sample's numeric columns, and `levels` counts each category's levels.
    """
    phase1, order = estimate_phase_one(sample, levels, options)
    set_aside, notices = outliers_to_set_aside(
        sample, phase1, lambda rest: estimate_phase_one(rest, levels, options)[0].rows
    )
    outlying = sample.take(np.flatnonzero(set_aside))
    if set_aside.any():
        sample = sample.take(np.flatnonzero(~set_aside))
        phase1, order = estimate_phase_one(sample, levels, options)

    automatic, choices = options.limit_method == "auto", []
    correlation, drifting = _serial_structure(phase1)
    departure = None if correlation else _non_normality(phase1)
    if correlation:
        finding = f"Each row resembles the last (autocorrelation up to {correlation:.2f})"
        if automatic and sample.sizes is None:
            drifters = [names[at] for at in order[drifting]]
            phase1, order = estimate_phase_one(sample, levels, options, order[drifting])
            if drifters:
                detail = (
                    f"{quote_all(drifters, _MOST_NAMED)} drifted in Phase I. Each is charted as its change from row "
                    f"to row, so a jump signals; its level only {RANGES:g} ranges away."
                )
                notices.append(Notice("drift", detail))
        advice = (
            "Limits come from held-out stretches."
            if automatic
            else "Expect more false alarms than alpha; limit_method=auto allows for it."
        )
        notices.append(Notice("autocorrelation", f"{finding}. {advice}"))
        choices.append(f"{finding}, so textbook limits would be too tight.")
    elif departure:
        choices.append(f"The rows are not normal: {departure}.")
        if options.limit_method in ("f", "three_sigma"):
            notices.append(
                Notice("non_normal", f"{choices[0]} False alarms may not match alpha; limit_method=auto allows for it.")
            )
    elif phase1.rows.baseline.rows >= assumptions.FEWEST_FOR_SHAPE:
        choices.append("The numbers look normal and independent, so exact limits apply.")
    else:
        choices.append("Phase I is too short to show its own tails, so the numbers are taken as normal.")

    textbook = not (correlation or departure)
    if automatic and not textbook and sample.sizes is None:
        phase1.rows = phase1.rows.against(trimmed_baseline(phase1.rows, gauge_steps_of(phase1.rows)))
    shares = choose_charts(phase1.rows, options, normal=not departure)
    charts = fit_charts(phase1, shares, textbook)
    if not options.charts:
        choices.append("Chosen: " + "; ".join(f"{chart.name} {chart.purpose}" for chart in charts) + ".")

    count, exceedances = len(phase1.rows.runs), _FEWEST_SERIAL_EXCEEDANCES if correlation else _FEWEST_EXCEEDANCES
    if (phase1.folds or options.limit_method == "kde") and count * options.alpha < exceedances:
        needed = int(np.ceil(exceedances / options.alpha))
        detail = (
            f"Phase I is too short for alpha {options.alpha:g}: it has {count} verdicts and needs about {needed:,}."
        )
        notices.append(
            Notice("short_phase1", f"{detail} False alarms may differ from alpha by a factor of two or more.")
        )
    outlying = outlying._replace(values=outlying.values.take(order, axis=1))
    apart = make_rows(phase1.rows.baseline, outlying) if set_aside.any() else None
    return Design(phase1, order, charts, set_aside, apart, tuple(choices), tuple(notices))
