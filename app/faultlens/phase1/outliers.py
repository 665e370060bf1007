"""Whether the outliers that the search finds are left out, kept, or reported."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy
from msgspec.structs import replace

from faultlens.arrays import BLOCK_ROWS, Bools, Floats
from faultlens.baseline.covariance import moments, whitening_of
from faultlens.baseline.distributions import hotelling_limits
from faultlens.baseline.estimate import gauge_steps
from faultlens.baseline.rows import Rows, Sample, group_sums, make_rows
from faultlens.charts.chart import ChartOptions, PhaseOne
from faultlens.errors import BadInputError, Notice
from faultlens.phase1 import assumptions

SEARCH_ROWS = 4000
MOST_VARIABLES = 100
ROWS_A_VARIABLE = 5
_SEPARATION = 3.5  # in sd; a flat distribution also splits in two, a little closer than this


class Shape(NamedTuple):
    mean: Floats
    whitening: Floats
    rows: int

    def distances(self, points: Floats) -> Floats:
        blocks = (
            (points[at : at + BLOCK_ROWS] - self.mean) @ self.whitening.T
            for at in range(0, max(len(points), 1), BLOCK_ROWS)
        )
        return np.concatenate([np.einsum("ij,ij->i", white, white) for white in blocks])

    def reach(self, alpha: float) -> float:
        return float(hotelling_limits(len(self.mean), self.rows - 1, alpha)[-1] * (1 + 1 / self.rows))


class Screen(NamedTuple):
    outliers: Bools
    stand_apart: bool  # they are a thing of their own, not the far end of a heavy tail
    by_distance: bool  # distance alone shows them, without the weaker evidence of two groups
    together: bool  # they lie in one place, not all around
    masked: bool  # the plain estimate would pass many of them
    inflation: float  # of the plain estimate's variance, in the direction where they matter most


def _shape(points: Floats, cut_share: float = 0) -> Shape:
    """`cut_share` of a normal sample was cut off, and the covariance is widened to make up for it."""
    mean, covariance = moments(points)
    width = points.shape[1]
    covariance /= scipy.special.chdtr(width + 2, scipy.special.chdtri(width, cut_share)) / (1 - cut_share)
    # Points are in overall sd. A column that is constant among these keeps that scale.
    variances = np.diag(covariance)
    np.fill_diagonal(covariance, np.where(variances > 1e-14, variances * (1 + 1e-9), 1))
    return Shape(mean, whitening_of(covariance), len(points))


def _starts(points: Floats) -> Iterator[Bools]:
    """Halves of the rows, one of which should be clean if less than half are outliers."""
    center = np.median(points, axis=0)
    scale = np.median(np.abs(points - center), axis=0)
    centered = points - points.mean(axis=0)
    white = centered @ _shape(points).whitening.T
    lengths = (white**2).sum(axis=1)
    # A cluster of outliers shows along a leading component, or where skewness is high or kurtosis low.
    views = [
        *(centered @ np.linalg.eigh(centered.T @ centered)[1][:, -2:]).T,
        white @ (lengths @ white),
        white @ np.linalg.eigh(white.T * lengths @ white)[1][:, 0],
    ]
    for closeness in [(((points - center) / np.where(scale > 0, scale, 1)) ** 2).sum(axis=1), lengths]:
        yield closeness <= np.median(closeness)
    for view in views:
        yield view <= np.median(view)
        yield view >= np.median(view)


def _settle(points: Floats, inside: Bools) -> Shape:
    """Grow from a start until the rows within reach stop changing. A gap stops the growth; a tail does not."""
    shape = _shape(points[inside])
    for _ in range(30):
        distances = shape.distances(points)
        reached = distances <= max(shape.reach(0.01), np.median(distances))
        if np.array_equal(reached, inside):
            break
        inside, shape = reached, _shape(points[reached], 0.01)
    return shape


def _two_groups(points: Floats, second: Bools) -> tuple[Floats, Floats] | None:
    """The log odds of the smaller of two normal groups with one covariance, as weights and an offset."""
    chance, centered = second.astype(np.float64), points - points.mean(axis=0)
    white = centered @ (whitening := _shape(points).whitening).T
    for _ in range(40):
        share = chance.mean()
        if not 0.02 < share < 0.98:
            return None
        gap = chance @ white / chance.sum() / (1 - share)
        between = min(share * (1 - share) * (gap @ gap), 1 - 1e-9)
        weights, middle = gap / (1 - between), gap * (0.5 - share)
        offset = np.log(share / (1 - share)) - weights @ middle
        chance = scipy.special.expit(white @ weights + offset)
    # The rise in log likelihood over one group, against its price in BIC.
    entropy = -(scipy.special.xlogy(chance, chance) + scipy.special.xlogy(1 - chance, 1 - chance)).sum()
    gain = entropy + len(points) * (share * np.log(share) + (1 - share) * np.log(1 - share) - np.log1p(-between) / 2)
    if gain < (points.shape[1] + 1) * np.log(len(points)) / 2 + 5 or weights @ gap < _SEPARATION**2:
        return None
    sign, weights = (1 if share < 0.5 else -1), weights @ whitening
    return sign * weights, sign * (offset - weights @ points.mean(axis=0))


def can_screen(points: Floats) -> bool:
    return points.shape[1] <= MOST_VARIABLES and len(points) >= max(ROWS_A_VARIABLE * points.shape[1], 15)


def screen(points: Floats) -> Screen:
    """`points` are complete rows in sd. The tightest shape that holds at least half of them is the process."""
    count, step = len(points), 1 + len(points) // SEARCH_ROWS
    # The ticks of a coarse gauge would each look like a tight group, so they are spread over their width.
    if (coarse := (steps := gauge_steps(points, largest=10)) > 0.2).any():
        points = points + coarse * steps * np.random.default_rng(0).uniform(-0.5, 0.5, points.shape)
    some = points[np.sort(np.random.default_rng(0).choice(count, count // step, replace=False))]
    starts = list(_starts(some))
    shapes = [_settle(some, start) for start in starts]
    shape = max(shapes, key=lambda found: np.log(np.diag(found.whitening)).sum().round(9))
    for _ in range(3):
        near = shape.distances(some) <= shape.reach(0.001)
        shape = _shape(some[near], 0.001)

    # A cluster that overlaps the process leaves no gap, but two groups then fit far better than one.
    distances = shape.distances(points)
    clustered, bulk = np.zeros(count, np.bool_), shape.distances(some) < 10 * shape.reach(0.001)
    trials = [~near[bulk], *(start[bulk] for start in starts[2::2])] if bulk.sum() >= 30 else []
    if split := next(filter(None, (_two_groups(some[bulk], trial) for trial in trials)), None):
        clustered = (points @ split[0] + split[1] > 0) & (distances < 10 * shape.reach(0.001))
        own = some[bulk & (some @ split[0] + split[1] <= 0)]
        shape = _shape(own[_shape(own).distances(own) <= _shape(own).reach(0.001)], 0.001)
        distances = shape.distances(points)

    # Among few rows, some half is always tight by chance, which makes the rest look far off.
    far = shape.reach(0.0002 / count) * (1 + (8 * points.shape[1] + 40) / count * (count < 100))
    gross = (distances > far) | clustered
    outliers = gross | (distances > shape.reach(0.001))
    shoulder, usual = ((distances > shape.reach(0.02)) & ~gross).sum(), 0.02 * (~gross).sum()
    stand_apart = bool(gross.any() and shoulder - usual - 2 * np.sqrt(usual) <= 0.3 * gross.sum())
    plain = _shape(points)
    exposed = plain.distances(points[gross]) > min(scipy.special.chdtri(points.shape[1], 0.0027), 0.5 * count)
    inflation = np.linalg.norm(shape.whitening @ np.linalg.inv(plain.whitening), 2) ** 2 if gross.any() else 1
    masked = bool(gross.sum() > 1 and exposed.mean() < 0.7)
    together = bool(
        gross.any() and shape.distances(points[gross].mean(axis=0)[None])[0] > 0.65 * distances[gross].mean()
    )
    return Screen(outliers, stand_apart, bool((distances[gross] > far).all()), together, masked, float(inflation))


_BLINDING = 25.0  # outliers that multiply a variance by this


def _screen(rows: Rows, options: ChartOptions) -> Screen | None:
    """Of subgroups, the rows are screened, and a subgroup is an outlier if it holds one."""
    groups = rows.subgroups
    points = (
        rows if groups is None else make_rows(replace(rows.baseline, group_size=0), Sample.of(groups.values))
    ).completed()
    if not can_screen(points):
        if options.robust:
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


def outliers_to_set_aside(
    sample: Sample, phase1: PhaseOne, estimate: Callable[[Sample], Rows]
) -> tuple[Bools, list[Notice]]:
    """The rows to set aside. Unasked, only those that stand apart from an otherwise textbook process."""
    options, rows = phase1.options, phase1.rows
    count, nothing = len(rows.runs), np.zeros(len(rows.runs), np.bool_)
    found = None if options.robust is False else _screen(rows, options)
    if found is None or not found.outliers.any() or (~found.outliers).sum() < max(2, count / 4):
        return nothing, []
    share = f"{found.outliers.sum()} of {count} Phase-I {'rows' if rows.subgroups is None else 'subgroups'}"
    automatic = options.limit_method == "auto"

    def rest() -> Rows:
        return estimate(sample.take(np.flatnonzero(~found.outliers)))

    if options.robust:
        is_group = found.stand_apart and found.together
        if automatic and not is_group and found.outliers.mean() > 0.03 and assumptions.non_normality(rest()):
            detail = f"{share} are far from the bulk, but form its tail. They were kept, and the limits allow for them."
            return nothing, [Notice("heavy_tails", detail)]
        return found.outliers, [Notice("outliers_set_aside", f"{share} were outliers and were left out.")]

    # In a short Phase I, mild outliers that the review lists anyway are the user's to exclude.
    blinding = found.by_distance and (found.masked or found.inflation > _BLINDING)
    if (
        automatic
        and not options.charts
        and found.stand_apart
        and (blinding or len(sample.runs) >= assumptions.FEWEST_FOR_SHAPE)
    ):
        others = rest()
        plain = not (assumptions.non_normality(others) or assumptions.serial_correlation(others))
        # Only single rows have a trimmed estimate to fall back on.
        if others.baseline.free == rows.baseline.free and (
            plain or (others.subgroups and blinding and found.outliers.mean() < 0.1)
        ):
            detail = (
                f"{share} stand apart from the rest, and would have masked faults. They were left out, and are under "
                "phase1.outliers. If they are normal running, refit with robust=false, or fit each kind its own model."
            )
            return found.outliers, [Notice("masked_outliers" if found.masked else "outliers_set_aside", detail)]
    is_trimmed = automatic and rows.subgroups is None and count >= assumptions.FEWEST_FOR_SHAPE
    if (found.masked or (found.inflation > 4 and not is_trimmed)) and (
        found.stand_apart or found.outliers.mean() > 0.35
    ):
        detail = (
            f"{share} lie far from the bulk. They were kept, so they may mask each other and faults. "
            "If they were not normal running, refit with robust=true."
        )
        return nothing, [Notice("masked_outliers", detail)]
    return nothing, []
