"""Flat answers: CSV, Parquet and Arrow."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from faultlens.arrays import Ints
from faultlens.coded import Coded

CellType = Literal["text", "code", "time", "flag", "count"]
_TYPES: dict[CellType, Any] = {
    "text": pl.String,
    "code": pl.String,
    "time": pl.Datetime("us", "UTC"),
    "flag": pl.Boolean,
    "count": pl.Int64,
}
_Types = Mapping[CellType, Any]
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_FEWEST_ROWS_FOR_POLARS = 40  # below this, setting up its columns costs more than writing them


class Cells(NamedTuple):
    """A column that may hold nulls. A `code` is text with few distinct values."""

    kind: CellType
    coded: Coded[Any]


Column = NDArray[Any] | Cells  # in an array, NaN is null
Flat = dict[str, Column]
Writer = Callable[[Iterable[Flat]], Iterator[bytes]]


def _height(flat: Flat) -> int:
    first = next(iter(flat.values()))
    return len(first.coded.codes if isinstance(first, Cells) else first)


def take(flat: Flat, rows: Ints | slice) -> Flat:
    return {
        name: Cells(column.kind, column.coded.take(rows)) if isinstance(column, Cells) else column[rows]
        for name, column in flat.items()
    }


def _end_to_end(columns: Sequence[Any]) -> Column:
    if not isinstance(columns[0], Cells):
        return np.concatenate(columns)
    starts = np.cumsum([0, *(len(part.coded.values) for part in columns)])
    codes = np.concatenate([part.coded.codes + start for part, start in zip(columns, starts, strict=False)])
    return Cells(columns[0].kind, Coded([value for part in columns for value in part.coded.values], codes))


def stacked(flats: Sequence[Flat]) -> Flat:
    return {name: _end_to_end([flat[name] for flat in flats]) for name in flats[0]}


def _series(name: str, column: Column, types: _Types) -> pl.Series:
    if not isinstance(column, Cells):
        return pl.Series(name, column, nan_to_null=column.dtype.kind == "f" and bool(np.isnan(column.sum())))
    values, codes = column.coded
    series = pl.Series(name, values, types[column.kind])
    return series.new_from_index(0, len(codes)) if len(values) == 1 else series[codes.astype(np.uint32)]


def _frame(flat: Flat, types: _Types = _TYPES) -> pl.DataFrame:
    return pl.DataFrame([_series(name, column, types) for name, column in flat.items()])


def to_frame(flats: Iterable[Flat], types: _Types = _TYPES) -> pl.DataFrame:
    first, *rest = (_frame(flat, types) for flat in flats)
    return pl.concat([first, *rest]) if rest else first


def _csv_text(cell: str | datetime | bool | float | None) -> str | None:
    if isinstance(cell, str):
        # A spreadsheet runs text that starts like a formula; the apostrophe keeps it text.
        return f"'{cell}" if _FORMULA.match(cell) else cell or None
    if isinstance(cell, datetime):
        return cell.isoformat().replace("+00:00", "Z")
    return None if cell is None else str(cell).lower()


def _csv_lines(lines: Iterable[Iterable[object]]) -> bytes:
    """Both line ends are named, since `csv` quotes a cell only for those in its terminator."""
    writer = csv.writer(_Echo(), lineterminator="\r\n")
    return "".join(writer.writerow(line)[:-2] + "\n" for line in lines).encode()


class _Echo:
    def write(self, line: str) -> str:
        return line


def _as_text(column: Column) -> Cells:
    """An array comes here only if it is constant, like most limits, so that its number is spelled once."""
    values, codes = (
        column.coded if isinstance(column, Cells) else (column[:1].tolist(), np.zeros(len(column), np.int64))
    )
    return Cells("text", Coded(list(map(_csv_text, values)), codes))


def _csv(flats: Iterable[Flat]) -> Iterator[bytes]:
    for number, flat in enumerate(flats):
        if not number:
            yield _csv_lines([flat])
        if _height(flat) < _FEWEST_ROWS_FOR_POLARS:
            columns = [
                map(_csv_text, column.coded.cells())
                if isinstance(column, Cells)
                else [None if cell != cell else cell for cell in column.tolist()]
                for column in flat.values()
            ]
            yield _csv_lines(zip(*columns, strict=True))
        else:
            texts = {
                name: _as_text(column)
                for name, column in flat.items()
                if isinstance(column, Cells) or column.min() == column.max()
            }
            _frame(flat | texts).write_csv(file := io.BytesIO(), include_header=False)
            yield file.getvalue()


def _whole(write: Callable[..., object], dictionaries: bool = False, **options: object) -> Writer:
    def written(flats: Iterable[Flat]) -> Iterator[bytes]:
        # Categories of its own, since Polars never frees those of the shared set.
        types: _Types = {**_TYPES, "code": pl.Categorical(pl.Categories.random())} if dictionaries else _TYPES
        write(to_frame(flats, types), file := io.BytesIO(), **options)
        yield file.getvalue()

    return written


WRITERS: dict[str, Writer] = {
    "text/csv": _csv,
    "application/vnd.apache.parquet": _whole(pl.DataFrame.write_parquet),
    "application/x-parquet": _whole(pl.DataFrame.write_parquet),
    # The oldest layout, since many Arrow readers do not know string views.
    "application/vnd.apache.arrow.stream": _whole(
        pl.DataFrame.write_ipc_stream, True, compat_level=pl.CompatLevel.oldest()
    ),
    "application/vnd.apache.arrow.file": _whole(pl.DataFrame.write_ipc, True, compat_level=pl.CompatLevel.oldest()),
}
