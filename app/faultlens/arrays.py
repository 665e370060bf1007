"""Array types, and the checks that keep a stored array from misleading a compiled kernel."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

BLOCK_ROWS = 8192  # small enough for the cache and for reused memory, large enough to hide the loop

_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a loop that serves one row and a batch alike, bit for bit.

    Sums may be reordered so that they vectorise; NaN keeps its meaning.
    """
    return cast(_Function, numba.njit(cache=True, **_OPTIONS)(function))


def kernel_step(function: _Function) -> _Function:
    """A kernel's helper. Left as a call, it would cost more than the sums of a narrow row."""
    return cast(_Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def require(condition: object, what: str) -> None:
    """Kernels check no bounds, so fitted things check themselves when they are built or loaded."""
    if not condition:
        raise ValueError(f"inconsistent {what}")


def require_floats(array: Floats, *shape: int, positive: bool = False) -> None:
    require(array.dtype == np.float64 and array.shape == shape, "array shape")
    require(array.flags.c_contiguous and (np.abs(array) < 1e150).all(), "array values")
    require(not positive or (array > 1e-150).all(), "array values")


def require_indices(array: Ints, *shape: int, below: int, lowest: int = 0) -> None:
    require(array.dtype == np.int64 and array.shape == shape, "array shape")
    require(array.flags.c_contiguous and ((array >= lowest) & (array < below)).all(), "array indices")


def side_by_side(columns: list[Floats]) -> Floats:
    """Like np.column_stack, a block of rows at a time: whole columns would each sweep all of the memory."""
    out = np.empty((len(columns[0]), len(columns)))
    for start in range(0, len(out), BLOCK_ROWS):
        for place, column in enumerate(columns):
            out[start : start + BLOCK_ROWS, place] = column[start : start + BLOCK_ROWS]
    return out


def has_gaps(values: Floats) -> bool:
    return math.isnan(np.add.reduce(values, axis=None))


@kernel_step
def largest(d: Floats, allowed: Bools, best: Ints) -> int:
    """Fill `best` with the places of the largest allowed d, largest first. Returns how many there are."""
    count = 0
    for column in range(len(d) if len(best) else 0):
        # Within rounding is a tie, so that the order does not hang on the units.
        size = d[column] * (1 - 1e-10)
        if allowed[column] and size >= 0 and (count < len(best) or size > d[best[-1]]):
            count = min(count + 1, len(best))
            at = count - 1
            while at and size > d[best[at - 1]]:
                best[at] = best[at - 1]
                at -= 1
            best[at] = column
    return count
