"""The Phase-I review: what the user should know before trusting a fit."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from faultlens.arrays import Floats, Ints
from faultlens.charts.baseline import Baseline
from faultlens.charts.chart import PhaseOne
from faultlens.charts.limits import fitted_row_limits
from faultlens.charts.sweep import t2_values
from faultlens.errors import Notice, quote, quote_all
from faultlens.model.report import Outlier, PhaseOneReview

MOST_OUTLIERS = 10_000


def review_rows(
    phase1: PhaseOne,
    alpha: float,
    row_numbers: Ints,
    ids: Sequence[str | None] | None,
    excluded: tuple[int, ...],
) -> PhaseOneReview:
    baseline, count = phase1.rows.baseline, len(row_numbers)
    if phase1.held_out_t2 is None:
        values, present = t2_values(phase1.rows.deviations, baseline.whitening, baseline.precision)
        limits = fitted_row_limits(baseline.free, count, alpha)
        basis = f"Beta({baseline.free / 2:g}, {(count - baseline.free - 1) / 2:.8g})"
    else:
        values, present, limits = phase1.held_out_t2, np.full(count, baseline.free), baseline.limits
        basis = "Held-out T² against the limit for new rows"
    above = np.flatnonzero(values > limits[present])
    listed = np.sort(above[np.argsort(-values[above])[:MOST_OUTLIERS]])
    outliers = tuple(
        Outlier(row, ids[row] if ids else None, value)
        for row, value in zip(row_numbers[listed].tolist(), values[listed].tolist(), strict=True)
    )
    return PhaseOneReview(float(limits[-1]), f"{basis}, {count} rows, alpha {alpha:g}", len(above), outliers, excluded)


def _formula(baseline: Baseline, variables: Sequence[str], tied: int) -> str:
    slopes: Floats = baseline.relations[tied] / baseline.scale[: baseline.free]
    members = np.flatnonzero(slopes).tolist()
    if len(members) > 6:
        return f"{quote(variables[baseline.free + tied])} follows from {quote_all(variables[at] for at in members)}"
    constant = baseline.mean[baseline.free + tied] - slopes @ baseline.mean[: baseline.free]
    terms = [f"{slopes[at]:+.6g} × {quote(variables[at])}" for at in members]
    terms += [f"{constant:+.6g}"] * bool(abs(constant) > baseline.scale[baseline.free + tied])
    return f"{quote(variables[baseline.free + tied])} = {' '.join(terms).removeprefix('+')}"


def fit_notices(phase1: PhaseOne, variables: Sequence[str], review: PhaseOneReview, alpha: float) -> Iterator[Notice]:
    baseline, count = phase1.rows.baseline, len(phase1.rows.values)
    is_dependent = baseline.relations.any(axis=1)
    if constants := [variables[baseline.free + tied] for tied in np.flatnonzero(~is_dependent).tolist()]:
        yield Notice(
            "constant_columns",
            f"Constant in Phase I: {quote_all(constants, 500)}. A row that moves one of them signals; "
            "`ignore` those that are free to move.",
        )
    if formulas := [_formula(baseline, variables, tied) for tied in np.flatnonzero(is_dependent).tolist()]:
        yield Notice(
            "dependent_columns",
            f"Exact in Phase I: {'; '.join(formulas[:100])}. A row that breaks a relation signals.",
        )
    if gaps := int(np.isnan(phase1.rows.values).sum()):
        yield Notice(
            "missing_values",
            f"Missing Phase-I values: {gaps}. Their rows were kept for the values they have.",
        )
    inflation = baseline.limits[-1] / special.chdtri(baseline.free, alpha)
    if phase1.held_out_t2 is not None:
        yield Notice(
            "more_columns_than_rows",
            f"{count} rows are too few for the covariance of {baseline.free} variables. The correlations were "
            "shrunk, and the limit comes from held-out rows. More rows will make the chart more sensitive.",
        )
    elif inflation > 1.25:
        yield Notice(
            "few_rows",
            f"With {count} rows, the limit is {inflation:.3g} times what a long Phase I would give, so small "
            "faults can pass. False alarms still match alpha on average.",
        )
    if review.outlier_count and special.bdtrc(review.outlier_count - 1, count, alpha) < 0.05:
        yield Notice(
            "phase1_outliers",
            f"Phase-I rows above their limit: {review.outlier_count}, where chance gives {count * alpha:.2g}. "
            "See phase1.outliers, and refit with `exclude` for those that were not normal running.",
        )
