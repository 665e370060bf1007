"""Operating points: the few modes that a process runs in, or many points along one curve.

A row is compared with the point nearest to it. Distance is T² under the scatter around the points, less most of its
largest RAM term, so that one faulty variable cannot carry a row to another point and hide itself there.
"""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from faultlens.arrays import Floats, Ints, kernel, require, require_floats, require_indices

_FORGIVEN_FROM = 16.0  # a RAM term beyond this, which is 4 sd, is taken for a fault
_FORGIVEN_SHARE = 0.9  # the rest still counts, for points that differ in that variable alone


class Prototypes(Struct, frozen=True, dict=True):
    columns: Ints  # (k,): the variables that the points speak of
    mean: Floats  # (k,) over all of Phase I
    centers: Floats  # (points, k), as departures from that mean
    spreads: Floats  # (points, k): each point's sd over the common one
    precision: Floats  # (k, k), of the departures from a row's point
    are_modes: bool

    @cached_property
    def _pulls(self) -> Floats:
        return self.centers @ self.precision

    def nearest(self, values: Floats) -> Ints:
        """Return the place of the point nearest to each of the (rows, variables) values."""
        return _nearest(values, self.columns, self.mean, self.centers, self._pulls, self.precision)

    def centered(self, values: Floats, points: Ints) -> Floats:
        """Move each row from its point to the overall mean, and give it the common spread."""
        out = values.copy()
        out[:, self.columns] = (
            self.mean + (values[:, self.columns] - self.mean - self.centers[points]) / self.spreads[points]
        )
        return out

    def reordered(self, order: Ints) -> Self:
        return replace(self, columns=np.argsort(order)[self.columns])

    def check(self, variables: int) -> None:
        count, width = len(self.centers), len(self.columns)
        require(count and width, "operating points")
        require_indices(self.columns, width, below=variables)
        require_floats(self.mean, width)
        require_floats(self.centers, count, width)
        require_floats(self.spreads, count, width, positive=True)
        require_floats(self.precision, width, width)


@kernel
def _nearest(values: Floats, columns: Ints, mean: Floats, centers: Floats, pulls: Floats, precision: Floats) -> Ints:
    found, width = np.zeros(len(values), np.int64), len(columns)
    x, pull, gaps = np.empty(width), np.empty(width), np.empty(width, np.bool_)
    for row in range(len(values)):
        for j in range(width):
            gaps[j] = np.isnan(values[row, columns[j]])
            x[j] = 0.0 if gaps[j] else values[row, columns[j]] - mean[j]
        for j in range(width):
            pull[j] = 0.0
            for i in range(width):
                pull[j] += precision[j, i] * x[i]
        least, has_gaps = np.inf, gaps.any()
        for point in range(len(centers)):
            total = worst = 0.0
            for j in range(width):
                if has_gaps:  # the correlations are then passed over
                    term = 0.0 if gaps[j] else (x[j] - centers[point, j]) ** 2 * precision[j, j]
                    total += term
                else:
                    total += (x[j] - centers[point, j]) * (pull[j] - pulls[point, j])
                    term = (pull[j] - pulls[point, j]) ** 2 / precision[j, j]
                worst = max(worst, term)
            total -= _FORGIVEN_SHARE * max(worst - _FORGIVEN_FROM, 0.0)
            if total < least:
                least, found[row] = total, point
    return found
