"""The two ways that a table holds its cells."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from faultlens.arrays import Floats, Ints
from faultlens.tables.cells import as_text
from faultlens.tables.table import Source, Table

_NUMBER_TYPES = {float, int, type(None)}


class RowTable(Table):
    """Rows of Python values, from JSON, a workbook or a CSV reader."""

    def __init__(self, header: tuple[str, ...], rows: Sequence[Sequence[Any]], source: Source) -> None:
        super().__init__(header, len(rows), source)
        self._rows = rows

    def cells(self, position: int, rows: slice | Ints = slice(None)) -> Sequence[Any]:
        picked = self._rows[rows] if isinstance(rows, slice) else map(self._rows.__getitem__, rows.tolist())
        return [row[position] for row in picked]

    def series(self, position: int) -> pl.Series:
        cells = self.cells(position)
        if set(map(type, cells)) <= _NUMBER_TYPES:
            with suppress(OverflowError):
                return pl.Series(np.array(cells, np.float64))
        # The exponent keeps a typed 641.972 from being taken for thousands among decimal commas.
        texts = [f"{cell:.17e}" if type(cell) is float else as_text(cell) for cell in cells]
        return pl.Series(texts, dtype=pl.String)

    def plain_numbers(self, positions: tuple[int, ...]) -> Floats | None:
        picked = map(itemgetter(*positions), self._rows)
        cells = list(chain.from_iterable(picked) if len(positions) > 1 else picked)
        values = self._as_plain(cells)
        return None if values is None else values.reshape(self.height, -1)

    def _column_numbers(self, position: int) -> Floats:
        values = self._as_plain(self.cells(position))
        return super()._column_numbers(position) if values is None else values

    def _as_plain(self, cells: Sequence[Any]) -> Floats | None:
        types = set(map(type, cells))
        if types == {str}:
            text, marks = "\0".join(cells), self.decimal_marks
            # Python alone reads 1_000 as a number.
            if "_" in text or text.count("\0") >= len(cells) or ("," in marks and (len(marks) > 1 or "." in text)):
                return None
            cells = [cell or "nan" for cell in (text.replace(",", ".").split("\0") if "," in marks else cells)]
        elif not types <= _NUMBER_TYPES:
            return None
        with suppress(ValueError, OverflowError):
            return np.fromiter(cells, np.float64, len(cells))
        return None


class FrameTable(Table):
    """Columns that Polars decoded."""

    def __init__(self, header: tuple[str, ...], frame: pl.DataFrame, source: Source) -> None:
        super().__init__(header, frame.height, source)
        self._columns = frame.get_columns()

    def cells(self, position: int, rows: slice | Ints = slice(None)) -> Sequence[Any]:
        return self._columns[position][rows].to_list()

    def series(self, position: int) -> pl.Series:
        cells = self._columns[position]
        if cells.dtype.is_numeric():
            return cells if cells.dtype == pl.Float64 else cells.cast(pl.Float64)
        if cells.dtype == pl.String:
            return cells
        return pl.Series([as_text(cell) for cell in cells], dtype=pl.String)
