"""What conditions such as load or ambient temperature explain of the measurements.

Each measurement is a natural cubic spline of each condition, plus products of the conditions in pairs (Hastie,
Tibshirani and Friedman, The Elements of Statistical Learning, chapter 5). Such a spline is straight beyond its outer
knots, so it can be trusted a little way past Phase I. Held-out rows choose the number of knots, down to none.
"""

from itertools import combinations
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from faultlens.arrays import Bools, Floats, Ints, has_gaps, require, require_floats
from faultlens.baseline.covariance import whitening_of

_KNOT_COUNTS = (2, 4, 7, 12, 20)  # those that are tried; two knots make a straight line
_PAIR_KNOT_COUNTS = (0, 2, 4)  # the same for the products
_MARGIN = 1.3  # conditions are new if they lie this many times as far from the middle as any in Phase I
# Work budgets and numerical guards.
_MOST_ROWS, _MOST_TERMS = 20_000, 300
_FOLDS, _BLOCKS = 5, 50  # short blocks are dealt round, so that a sweep of the load leaves no fold to extrapolate
_RIDGE = 1e-11


def spline_terms(x: Floats, knots: Floats) -> Floats:
    """Return the (rows, knots − 1) terms of a natural cubic spline: x itself, and one for each inner knot."""
    cubes = np.maximum(x[:, None] - knots, 0) ** 3
    slopes = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.concatenate([x[:, None], slopes[:, :-1] - slopes[:, -1:]], axis=1)


def knots_for(x: Floats, count: int) -> Floats:
    """Place up to `count` knots at quantiles of x. A constant gets the two that make a straight line."""
    knots = np.unique(np.quantile(x, np.linspace(0, 1, count), method="nearest"))
    return knots if len(knots) > 1 else np.array([-1.0, 1.0])


def regress(terms: Floats, values: Floats) -> Floats:
    """Return the (terms, variables) least-squares weights, each variable's from the rows that have it."""
    if has_gaps(values):
        present = ~np.isnan(values)
        return np.column_stack(
            [regress(terms[rows], column[rows]) for column, rows in zip(values.T, present.T, strict=True)]
        )
    gram = terms.T @ terms
    return np.asarray(np.linalg.solve(gram + np.diag(_RIDGE * np.diag(gram) + 1e-12), terms.T @ values))


def held_out_predictions(terms: Floats, values: Floats) -> Floats:
    """Predict each row from a regression on the other folds."""
    folds, predicted = np.arange(len(terms)) * min(_BLOCKS, len(terms)) // len(terms) % _FOLDS, np.empty(values.shape)
    for fold in np.unique(folds):
        predicted[folds == fold] = terms[folds == fold] @ regress(terms[folds != fold], values[folds != fold])
    return predicted


class Surface(Struct, frozen=True):
    """Each variable's departure from its mean, as a function of the conditions."""

    middles: Floats  # (conditions,) of their Phase-I ranges
    half_ranges: Floats
    whitening: Floats  # (conditions, conditions): a row whose whitened length is over 1 is a new combination
    knots: tuple[Floats, ...]  # for each condition, in half ranges from the middle
    pair_knots: tuple[Floats, ...]  # the same for the products; empty if there are none
    weights: Floats  # (terms, variables)

    @classmethod
    def fit(cls, conditions: Floats, values: Floats) -> tuple["Surface", Floats]:
        """Return the surface, and the (rows, variables) offsets that it gives Phase I's rows when they are held out."""
        low, high = conditions.min(axis=0), conditions.max(axis=0)
        middles = (low + high) / 2
        half_ranges = np.maximum((high - low) / 2, 1e-7 * np.abs(middles) + 1e-100)
        x = (conditions - middles) / half_ranges
        whitening = whitening_of(x.T @ x / len(x) + 0.01 * np.eye(x.shape[1]))
        whitening /= _MARGIN**2 * max(np.linalg.norm(x @ whitening.T, axis=1).max(), 1)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        centered = np.where(varies, values - np.nanmean(values, axis=0), 0)
        some = slice(None, None, 1 + len(x) // _MOST_ROWS)

        def with_knots(count: int, pair_count: int) -> "Surface":
            knots, pairs = (
                tuple(knots_for(column, n) for column in x[some].T) if n else () for n in (count, pair_count)
            )
            return cls(middles, half_ranges, whitening, knots, pairs, np.empty(0))

        def loss(surface: "Surface") -> float:
            terms = surface._terms(conditions[some])
            if terms.shape[1] > min(_MOST_TERMS, len(terms) / 2):
                return np.inf
            errors = (centered[some] - held_out_predictions(terms, centered[some]))[:, varies]
            return float(np.log(np.nansum(errors**2, axis=0) + 1e-300).sum().round(6))

        pair_counts = _PAIR_KNOT_COUNTS if x.shape[1] > 1 else (0,)
        best = min([with_knots(0, 0), *(with_knots(n, pairs) for n in _KNOT_COUNTS for pairs in pair_counts)], key=loss)
        terms = best._terms(conditions)
        offsets = held_out_predictions(terms, centered) if best.knots else np.zeros(values.shape)
        return replace(best, weights=np.ascontiguousarray(regress(terms, centered))), offsets

    def _terms(self, conditions: Floats) -> Floats:
        x = ((conditions - self.middles) / self.half_ranges).clip(-1e6, 1e6).T
        singles, factors = (list(map(spline_terms, x, knots)) for knots in (self.knots, self.pair_knots))
        products = [(a[:, :, None] * b[:, None, :]).reshape(len(a), -1) for a, b in combinations(factors, 2)]
        return np.concatenate([np.ones((len(conditions), 1)), *singles, *products], axis=1)

    def offsets(self, conditions: Floats) -> Floats:
        """Return the (rows, variables) departures that these (rows, conditions) predict."""
        return np.asarray(self._terms(conditions) @ self.weights)

    def are_new(self, conditions: Floats) -> Bools:
        """Mark the rows where a condition, or their combination, is far outside Phase I."""
        x = ((conditions - self.middles) / self.half_ranges).clip(-1e6, 1e6)
        return np.asarray((np.abs(x) > _MARGIN).any(axis=1) | (((x @ self.whitening.T) ** 2).sum(axis=1) > 1))

    def reordered(self, order: Ints) -> Self:
        return replace(self, weights=self.weights.take(order, axis=1))

    def check(self, variables: int) -> None:
        count = len(self.middles)
        require_floats(self.middles, count)
        require_floats(self.half_ranges, count, positive=True)
        require_floats(self.whitening, count, count)
        for listed in (self.knots, self.pair_knots):
            require(len(listed) in (0, count), "conditions")
            for knots in listed:
                require_floats(knots, max(len(knots), 2))
                require((np.diff(knots) > 0).all(), "knots")
        require_floats(self.weights, self._terms(self.middles[None]).shape[1], variables)
