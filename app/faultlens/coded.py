"""Columns whose rows share a few values, so that Python works once for each value."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from faultlens.arrays import Ints, kernel, kernel_step

_Value = TypeVar("_Value")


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
