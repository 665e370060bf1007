"""From Phase-I rows to a baseline."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from faultlens.arrays import Floats, Ints, has_gaps
from faultlens.baseline.baseline import BROKEN, Baseline
from faultlens.baseline.collinearity import Relation, find_copies, find_relations
from faultlens.baseline.covariance import moments, shrunk_covariance, whitening_of
from faultlens.baseline.distributions import cube_root_limits, hotelling_limits
from faultlens.baseline.kernels import t2_values
from faultlens.errors import BadInputError

FEWEST_ROWS_TO_SHRINK = 8
_SINGLE_PRECISION = 2e-7  # a constant that passed through float32 is still that constant


class Estimate(NamedTuple):
    baseline: Baseline
    order: Ints  # the given columns in the baseline's order: free, then tied
    held_out_t2: Floats | None  # set where the rows were too few for the sample covariance


def _worth(rows: Floats) -> float:
    """How many complete rows these are worth: a covariance needs both of its values."""
    return float(len(rows) * (1 - np.isnan(rows).mean()) ** 2 if has_gaps(rows) else len(rows))


def _supports_covariance(rows: Floats, means: int) -> bool:
    """`means` is how many means were taken out of the rows."""
    width = rows.shape[1] + means - 1
    if not has_gaps(rows):
        return bool(len(rows) >= width + 2)
    present = ~np.isnan(rows)
    enough = present.all(axis=1).sum() >= width + 2 or present.sum(axis=0).min() >= 3 * width
    return bool(enough and _worth(rows) >= width + 2)


def _held_out_t2(rows: Floats) -> Floats:
    """Each row's T² against a shrunk estimate from other rows, scaled up for its gaps."""
    values = np.empty(len(rows))
    folds = np.arange(len(rows)) % 10
    for fold in np.unique(folds):
        seen = np.ma.masked_invalid(rows[folds != fold])
        # A column that moved only in this fold keeps a part of its overall scale.
        mean, scale = seen.mean(axis=0).filled(0), np.maximum(seen.std(axis=0, ddof=1).filled(1), 0.3)
        whitening = whitening_of(shrunk_covariance((rows[folds != fold] - mean) / scale))
        unseen = np.ascontiguousarray((rows[folds == fold] - mean) / scale)
        t2, present = t2_values(unseen, whitening, whitening.T @ whitening)
        values[folds == fold] = t2 * rows.shape[1] / np.maximum(present, 1)
    return values


def _split_dependent(rows: Floats, means: int) -> tuple[dict[int, Relation], tuple[Floats, Floats] | None]:
    """The relations among the columns, and the moments of the other columns if the rows support them."""
    copies = {} if _supports_covariance(rows, means) else find_copies(rows)
    others = np.setdiff1d(np.arange(rows.shape[1]), list(copies))
    rest = rows[:, others] if copies else rows
    if not _supports_covariance(rest, means):
        return copies, None
    mean, covariance = moments(rest)
    found = find_relations(rest, covariance)
    for column, relation in found.items():
        copies[int(others[column])] = relation._replace(members=others[relation.members])
    for column, relation in copies.items():
        # A copy of a column that turned out to be dependent takes over that column's relation.
        if inner := copies.get(int(relation.members[0])):
            slope = relation.slopes[0]
            copies[column] = Relation(
                inner.members,
                slope * inner.slopes,
                relation.intercept + slope * inner.intercept,
                relation.largest_residual + abs(slope) * inner.largest_residual,
            )
    return copies, moments(np.delete(rest, list(found), axis=1)) if found else (mean, covariance)


def estimate_baseline(values: Floats, alpha: float, means: int = 1) -> Estimate:
    """For subgroups, `values` have each subgroup's mean moved to the grand mean, and `means` counts those."""
    count, width = values.shape
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    size = np.maximum(np.abs(low), np.abs(high))
    varying = np.flatnonzero(high - low > np.maximum(1e-13 * size, 1e-100))
    if count < min(width + 2, FEWEST_ROWS_TO_SHRINK):
        raise _too_few_rows(count, width)
    if not len(varying):
        raise BadInputError("No column varies, so there is nothing to chart. Send rows from a running process.")
    rows = values if len(varying) == width else values.take(varying, axis=1)
    if gappy := has_gaps(center := rows.mean(axis=0)):
        center = np.nanmean(rows, axis=0)
    rows = np.subtract(rows, center, order="C", out=None if rows is values else rows)
    spread = np.nanstd(rows, axis=0, ddof=1) if gappy else np.sqrt(np.einsum("ij,ij->j", rows, rows) / (count - 1))
    rows /= spread

    relations, plain = _split_dependent(rows, means)
    kept = np.setdiff1d(np.arange(len(varying)), list(relations))
    rows = rows[:, kept] if relations else rows
    if plain is None and count < FEWEST_ROWS_TO_SHRINK:
        raise _too_few_rows(count, width)
    shift, covariance = plain or (np.zeros(len(kept)), shrunk_covariance(rows))
    stretch = np.sqrt(np.diag(covariance))
    held_out = None if plain else _held_out_t2(rows)

    free = varying[kept]
    tied = np.setdiff1d(np.arange(width), free)
    mean, tolerance = (low + high) / 2, np.maximum(_SINGLE_PRECISION * size, 1e-12)
    slopes = np.zeros((width, len(kept)))
    for column, relation in relations.items():
        at, members = varying[column], np.searchsorted(kept, relation.members)
        mean[at] = center[column] + spread[column] * (relation.intercept + relation.slopes @ shift[members])
        slopes[at, members] = spread[column] * relation.slopes * stretch[members]
        tolerance[at] = spread[column] * max(10 * relation.largest_residual, 1e-4)
    rows_worth = _worth(rows)
    freedom = rows_worth - means * (1 if means == 1 else rows_worth / count)
    pooling = np.sqrt((count - 1) / (count - means))
    scale, slopes = tolerance / BROKEN, slopes * pooling
    mean[free], scale[free] = center[kept] + spread[kept] * shift, spread[kept] * stretch * pooling

    order = np.concatenate([free, tied])
    baseline = Baseline(
        mean[order],
        scale[order],
        whitening_of(covariance / np.outer(stretch, stretch)),
        slopes[tied],
        hotelling_limits(len(free), freedom, alpha) * (1 + 1 / (rows_worth if means == 1 else means))
        if held_out is None
        else cube_root_limits(held_out, len(free), alpha),
        rows_worth,
        freedom,
        shrunk=held_out is not None,
    )
    return Estimate(baseline, order, held_out)


def gauge_steps(deviations: Floats, largest: float = 1) -> Floats:
    """The smallest difference that each column shows."""
    steps = np.diff(np.sort(deviations[:20_000], axis=0), axis=0)
    return np.asarray(np.fmin.reduce(np.where(steps > 1e-7, steps, np.nan), axis=0, initial=largest))


def reshaped(baseline: Baseline, deviations: Floats, steps: Floats) -> Baseline:
    """The baseline with its free variables estimated again from some complete rows of their deviations."""
    shift, covariance = moments(deviations)
    # A coarse gauge may stand still in these rows, and one tick of it must not then count as a thousand sd.
    np.fill_diagonal(covariance, np.maximum(np.diag(covariance) + steps**2 / 120, steps**2 / 4))
    stretch = np.sqrt(np.diag(covariance))
    if baseline.shrunk or len(deviations) < baseline.free + 2:
        correlation = shrunk_covariance((deviations - shift) / stretch)
    else:
        correlation = covariance / np.outer(stretch, stretch)
        np.fill_diagonal(correlation, 1 + 1e-9)
    free, mean, scale = baseline.free, baseline.mean.copy(), baseline.scale.copy()
    mean += np.concatenate([scale[:free] * shift, baseline.relations @ shift])
    scale[:free] *= stretch
    return replace(
        baseline, mean=mean, scale=scale, whitening=whitening_of(correlation), relations=baseline.relations * stretch
    )


def _too_few_rows(count: int, width: int) -> BadInputError:
    return BadInputError(
        f"Too few rows: {count} for {width} variables. Send at least {min(width + 2, FEWEST_ROWS_TO_SHRINK)} "
        f"complete rows from a good period; {max(25, 5 * width)} or more make a sensitive chart."
    )
