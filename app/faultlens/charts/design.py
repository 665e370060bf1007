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
from faultlens.charts.outliers import ROWS_A_VARIABLE, Screen, can_screen, screen
from faultlens.charts.registry import AnyChart
from faultlens.charts.rows import Rows, Sample, follow_runs, group_means, group_sums, make_rows
from faultlens.charts.selection import choose_charts, fit_charts
from faultlens.charts.wander import RANGES
from faultlens.errors import BadInputError, Notice, quote_all

_BLINDING = 25.0  # outliers that multiply a variance by this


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


def _screen(rows: Rows, request: Request) -> Screen | None:
    """Of subgroups, the rows are screened, and a subgroup is an outlier if it holds one."""
    groups = rows.subgroups
    points = (
        rows if groups is None else make_rows(replace(rows.baseline, group_size=0), Sample.of(groups.values))
    ).completed()
    if not can_screen(points):
        if request.robust:
            raise BadInputError(
                f"robust=true needs at least {ROWS_A_VARIABLE} rows for each variable, 15 in all, and at most 100 "
                f"variables; here there are {len(points)} for {points.shape[1]}. Send more, or use `exclude`."
            )
        return None
    found = screen(points)
    return (
        found
        if groups is None
        else found._replace(outliers=group_sums(found.outliers.astype(np.float64), groups.sizes) > 0)
    )


def _outliers(sample: Sample, levels: list[int], phase1: PhaseOne) -> tuple[Bools, list[Notice]]:
    """The rows to set aside. Unasked, only those that stand apart from an otherwise textbook process."""
    request, rows = phase1.request, phase1.rows
    count, nothing = len(rows.runs), np.zeros(len(rows.runs), np.bool_)
    found = None if request.robust is False else _screen(rows, request)
    if found is None or not found.outliers.any() or (~found.outliers).sum() < max(2, count / 4):
        return nothing, []
    share = f"{found.outliers.sum()} of {count} Phase-I {'rows' if rows.subgroups is None else 'subgroups'}"
    automatic = request.limit_method == "auto"

    def rest() -> Rows:
        return _estimate(sample.take(np.flatnonzero(~found.outliers)), levels, request)[0].rows

    if request.robust:
        is_group = found.stand_apart and found.together
        if automatic and not is_group and found.outliers.mean() > 0.03 and traits.non_normality(rest()):
            detail = f"{share} are far from the bulk, but form its tail. They were kept, and the limits allow for them."
            return nothing, [Notice("heavy_tails", detail)]
        return found.outliers, [Notice("outliers_set_aside", f"{share} were outliers and were left out.")]

    # In a short Phase I, mild outliers that the review lists anyway are the user's to exclude.
    blinding = found.by_distance and (found.masked or found.inflation > _BLINDING)
    if (
        automatic
        and not request.charts
        and found.stand_apart
        and (blinding or len(sample.runs) >= traits.FEWEST_FOR_SHAPE)
    ):
        others = rest()
        plain = not (traits.non_normality(others) or traits.serial_correlation(others))
        # Only single rows have a trimmed estimate to fall back on.
        if others.baseline.free == rows.baseline.free and (
            plain or (others.subgroups and blinding and found.outliers.mean() < 0.1)
        ):
            detail = (
                f"{share} stand apart from the rest, and would have masked faults. They were left out, and are under "
                "phase1.outliers. If they are normal running, refit with robust=false, or fit each kind its own model."
            )
            return found.outliers, [Notice("masked_outliers" if found.masked else "outliers_set_aside", detail)]
    is_trimmed = automatic and rows.subgroups is None and count >= traits.FEWEST_FOR_SHAPE
    if (found.masked or (found.inflation > 4 and not is_trimmed)) and (
        found.stand_apart or found.outliers.mean() > 0.35
    ):
        detail = (
            f"{share} lie far from the bulk. They were kept, so they may mask each other and faults. "
            "If they were not normal running, refit with robust=true."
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
    return traits.non_normality(rows) if rows.baseline.rows >= traits.FEWEST_FOR_SHAPE else None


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
