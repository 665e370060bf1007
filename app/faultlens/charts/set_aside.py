"""Whether the outliers that the search finds are left out, kept, or reported."""

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Bools
from faultlens.charts import traits
from faultlens.charts.chart import PhaseOne, Request
from faultlens.charts.outliers import ROWS_A_VARIABLE, Screen, can_screen, screen
from faultlens.charts.phase_one import estimate_phase_one
from faultlens.charts.rows import Rows, Sample, group_sums, make_rows
from faultlens.errors import BadInputError, Notice

_BLINDING = 25.0  # outliers that multiply a variance by this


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


def outliers_to_set_aside(sample: Sample, levels: list[int], phase1: PhaseOne) -> tuple[Bools, list[Notice]]:
    """The rows to set aside. Unasked, only those that stand apart from an otherwise textbook process."""
    request, rows = phase1.request, phase1.rows
    count, nothing = len(rows.runs), np.zeros(len(rows.runs), np.bool_)
    found = None if request.robust is False else _screen(rows, request)
    if found is None or not found.outliers.any() or (~found.outliers).sum() < max(2, count / 4):
        return nothing, []
    share = f"{found.outliers.sum()} of {count} Phase-I {'rows' if rows.subgroups is None else 'subgroups'}"
    automatic = request.limit_method == "auto"

    def rest() -> Rows:
        return estimate_phase_one(sample.take(np.flatnonzero(~found.outliers)), levels, request)[0].rows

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
