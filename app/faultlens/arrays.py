"""Array types, and the checks that keep a stored array from misleading a compiled kernel."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

BLOCK_ROWS = 8192  # small enough for the cache and for reused memory, large enough to hide the loop

_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_Value = TypeVar("_Value")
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


def count_of(character: str, text: bytes, start: int = 0, end: int | None = None) -> int:
    """bytes.count, several times as fast on a large file."""
    codes = np.frombuffer(text, np.uint8)[start:end]
    return sum(int(np.count_nonzero(codes[at : at + 2**18] == ord(character))) for at in range(0, len(codes), 2**18))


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


@kernel_step
def _are_equal(rows: Ints, one: int, other: int) -> bool:
    differences = 0
    for column in range(rows.shape[1]):
        differences += rows[one, column] != rows[other, column]
    return differences == 0


@kernel
def distinct_rows(rows: Ints) -> tuple[Ints, Ints]:
    """Where each distinct row first stands, and which of those each row is. Unlike np.unique, it does not sort."""
    size, count = 2 * len(rows) + 1, 0
    slots, firsts, codes = np.zeros(size, np.int64), np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        mixed = 0
        for column in range(rows.shape[1]):
            mixed = (mixed + rows[row, column]) * 0x2545F4914F6CDD1D
        slot = (mixed >> 32 & 0x7FFFFFFF) * size >> 31
        while slots[slot] and not _are_equal(rows, row, firsts[slots[slot] - 1]):
            slot = (slot + 1) % size
        if not slots[slot]:
            firsts[count] = row
            slots[slot] = count = count + 1
        codes[row] = slots[slot] - 1
    return firsts[:count], codes


class Coded(NamedTuple, Generic[_Value]):
    """A column whose rows share a few values."""

    values: Sequence[_Value]
    codes: Ints

    @classmethod
    def of(cls, cells: Sequence[_Value]) -> "Coded[_Value]":
        return cls(cells, np.arange(len(cells)))

    def cells(self) -> list[_Value]:
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def take(self, rows: Ints | slice) -> "Coded[_Value]":
        codes = self.codes[rows]
        if len(codes) >= len(self.values):
            return Coded(self.values, codes)
        return Coded.of(list(map(self.values.__getitem__, codes.tolist())))
