"""Dictionary-encoded columns, which let Python work once for each distinct value instead of once for each row."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from faultlens.arrays import Ints, kernel, kernel_step

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # large and odd, so that every column stirs the high bits of the hash

_Value = TypeVar("_Value")


@kernel_step
def _are_equal(rows: Ints, one: int, other: int) -> bool:
    differences = 0
    for column in range(rows.shape[1]):
        differences += rows[one, column] != rows[other, column]
    return differences == 0


@kernel
def distinct_rows(rows: Ints) -> tuple[Ints, Ints]:
    """Find the distinct rows of a (rows, columns) array with a hash table, which avoids np.unique's sort.

    Returns `firsts`, the index at which each distinct row first appears, and `codes`, of shape (rows,), such that
    row i equals row `firsts[codes[i]]`.
    """
    size, count = 2 * len(rows) + 1, 0
    slots, firsts, codes = np.zeros(size, np.int64), np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        mixed = 0
        for column in range(rows.shape[1]):
            mixed = (mixed + rows[row, column]) * _HASH_MULTIPLIER
        # Take 31 high bits of the hash, and scale them to the size of the table.
        slot = (mixed >> 32 & 0x7FFFFFFF) * size >> 31
        while slots[slot] and not _are_equal(rows, row, firsts[slots[slot] - 1]):
            slot = (slot + 1) % size
        if not slots[slot]:
            firsts[count] = row
            slots[slot] = count = count + 1
        codes[row] = slots[slot] - 1
    return firsts[:count], codes


class Coded(NamedTuple, Generic[_Value]):
    """A dictionary-encoded column: row i holds `values[codes[i]]`."""

    values: Sequence[_Value]
    codes: Ints

    @classmethod
    def of(cls, cells: Sequence[_Value]) -> "Coded[_Value]":
        """Wrap a plain column, giving each row a code of its own."""
        return cls(cells, np.arange(len(cells)))

    def cells(self) -> list[_Value]:
        """Decode the column into one value for each row."""
        return list(map(self.values.__getitem__, self.codes.tolist()))

    def take(self, rows: Ints | slice) -> "Coded[_Value]":
        """Select rows. If there are fewer of them than values, keep only the values that they use."""
        codes = self.codes[rows]
        if len(codes) >= len(self.values):
            return Coded(self.values, codes)
        return Coded.of(list(map(self.values.__getitem__, codes.tolist())))
