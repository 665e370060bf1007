"""The in-control process: where each variable sits, how it varies, and what it is tied to."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from faultlens.arrays import Floats, kernel, require, require_floats

# A tied variable's scale is set so that a break starts at this many units of it.
BROKEN = 10.0


class Baseline(Struct, frozen=True, dict=True):
    """The first `free` variables vary and have a covariance. The rest are tied: constant, or
    an exact linear function of the free ones."""

    mean: Floats  # (variables,)
    scale: Floats  # (variables,)
    whitening: Floats  # (free, free), lower triangular: the inverse Cholesky factor of the correlation
    relations: Floats  # (tied, free): a tied variable's change for one sd of each free one
    limits: Floats  # (free + 1,): the T² limit for each number of variables present
    rows: float  # the Phase-I rows, less what their gaps cost

    def __post_init__(self) -> None:
        require(0 < self.free <= self.size and self.rows > 1, "baseline")
        require_floats(self.mean, self.size)
        require_floats(self.scale, self.size, positive=True)
        require_floats(self.whitening, self.free, self.free)
        require_floats(np.diag(self.whitening).copy(), self.free, positive=True)
        require_floats(self.relations, self.size - self.free, self.free)
        require_floats(self.limits, self.free + 1, positive=True)

    @property
    def size(self) -> int:
        return len(self.mean)

    @property
    def free(self) -> int:
        return len(self.whitening)

    @cached_property
    def precision(self) -> Floats:
        return self.whitening.T @ self.whitening

    def deviations(self, values: Floats) -> Floats:
        """Each value's distance from normal in sd; for a tied variable, from its relation, and 0 if that holds."""
        return _deviations(values, self.mean, self.scale, self.relations)


@kernel
def _deviations(values: Floats, mean: Floats, scale: Floats, relations: Floats) -> Floats:
    out = np.empty(values.shape)
    free = relations.shape[1]
    for row in range(len(values)):
        for column in range(len(mean)):
            change = values[row, column] - mean[column]
            if column >= free:
                for other in range(free):
                    if relations[column - free, other] != 0:
                        change -= relations[column - free, other] * out[row, other]
                if abs(change) <= BROKEN * scale[column]:
                    change = 0.0
            change /= scale[column]
            out[row, column] = np.sign(change) * 1e100 if abs(change) > 1e100 else change
    return out
