"""Finding columns that are exact linear functions of others."""

from typing import NamedTuple

import numpy as np
import scipy

from faultlens.arrays import Floats, Ints, has_gaps

_EXACT = 1e-5  # the largest residual sd, as a share of the column's own


class Relation(NamedTuple):
    """column = intercept + slopes · members, in the units of the rows it was found in."""

    members: Ints
    slopes: Floats
    intercept: float
    largest_residual: float


def _exact_relation(rows: Floats, column: int, members: Ints, spare_rows: int) -> Relation | None:
    data = rows[:, [*members, column]]
    data = data[~np.isnan(data).any(axis=1)]
    if len(data) < len(members) + 1 + spare_rows or data[:, -1].std() < 0.1:
        return None
    # A few rows are enough to dismiss most candidates.
    for part in (data[: len(members) + 30], data):
        design = np.column_stack([part[:, :-1], np.ones(len(part))])
        weights = scipy.linalg.lstsq(design, part[:, -1], cond=1e-10, lapack_driver="gelsy", check_finite=False)[0]
        residuals = part[:, -1] - design @ weights
        if residuals.std() > _EXACT:
            return None
    needed = np.abs(weights[:-1]) > _EXACT
    if not needed.all() and (fewer := _exact_relation(rows, column, members[needed], spare_rows)):
        return fewer
    return Relation(members, weights[:-1], weights[-1], np.abs(residuals).max())


def find_relations(rows: Floats, covariance: Floats) -> dict[int, Relation]:
    """Each column that the earlier ones determine, found by growing a Cholesky factor."""
    # With gaps the covariance only nears singularity, so more candidates are checked on the rows.
    gappy = has_gaps(rows)
    suspect, cutoffs = (0.01, (0.03, 1e-3, 0.0)) if gappy else (_EXACT**2, (0.0,))
    lower = np.zeros_like(covariance)
    kept: list[int] = []
    relations = {}
    for column in range(len(covariance)):
        factor = lower[: len(kept), : len(kept)]
        links = scipy.linalg.solve_triangular(factor, covariance[kept, column], lower=True, check_finite=False)
        own = covariance[column, column] - links @ links
        if own < suspect:
            slopes = np.abs(scipy.linalg.solve_triangular(factor, links, lower=True, trans="T"))
            attempts = (np.array(kept)[slopes > max(cutoff, 1e-9)] for cutoff in cutoffs)
            found = (_exact_relation(rows, column, members, 1 + 3 * gappy) for members in attempts)
            if relation := next(filter(None, found), None):
                relations[column] = relation
                continue
        lower[len(kept), : len(kept) + 1] = [*links, np.sqrt(max(own, _EXACT**2))]
        kept.append(column)
    return relations


def find_copies(rows: Floats) -> dict[int, Relation]:
    """Each column that repeats an earlier one in other units. With few rows, only these can be told from chance."""
    filled = np.nan_to_num(rows)
    lengths = np.linalg.norm(filled, axis=0)
    alike = np.tril(np.abs(filled.T @ filled) > 0.8 * np.outer(lengths, lengths), -1)
    relations: dict[int, Relation] = {}
    for column in np.flatnonzero(alike.any(axis=1)).tolist():
        others = [other for other in np.flatnonzero(alike[column]).tolist() if other not in relations]
        others.sort(key=lambda other: -abs(filled[:, other] @ filled[:, column]) / lengths[other])
        found = (_exact_relation(rows, column, np.array([other]), 4) for other in others[:3])
        # Two columns that each take few values can match by chance.
        if len(np.unique(filled[:, column])) > 3 and (relation := next(filter(None, found), None)):
            relations[column] = relation
    return relations
