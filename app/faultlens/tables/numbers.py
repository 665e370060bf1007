"""Reads numbers as people write them, with either decimal mark, thousands separators and missing markers."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import polars as pl

from faultlens.arrays import Floats
from faultlens.errors import quote
from faultlens.tables.cells import CellError, is_missing

_LONGEST_NUMBER = 400  # A longer cell is taken for text at once, which keeps it out of the cache.

MARKS = {"point": ".", "comma": ","}
_OTHER = {".": ",", ",": "."}

# `1,234` and `1.234` are a thousand or just over one, depending on the file.
_OPEN = {mark: rf"^\s*[+-]?[1-9][0-9]{{0,2}}\{mark}[0-9]{{3}}\s*$" for mark in _OTHER}
_IS_OPEN = re.compile("|".join(_OPEN.values())).match
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}([\{group} '’])(\d{{2,3}}\2)*\d{{3}})(\{mark}\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    ).fullmatch
    for mark, group in _OTHER.items()
}


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().replace("−", "-")


def _readings(text: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that fits it."""
    text = _plain(text)
    return {
        mark: float(re.sub(rf"[\{_OTHER[mark]} '’]", "", text).replace(",", "."))
        for mark, fits in _WRITTEN_WITH.items()
        if fits(text)
    }


@lru_cache(maxsize=2048)
def _spells_a_number(cell: str) -> bool:
    """The answer is cached, since finding a table's layout asks about each cell several times."""
    text = _plain(cell)
    return bool(_WRITTEN_WITH["."](text) or _WRITTEN_WITH[","](text))


def is_number(cell: object) -> bool:
    return (
        len(cell) < _LONGEST_NUMBER and _spells_a_number(cell) if isinstance(cell, str) else type(cell) in (int, float)
    )


def proven_marks(cells: Iterable[str]) -> frozenset[str]:
    """Return the decimal marks that some cell cannot be read without."""
    fitting = ([mark for mark, fits in _WRITTEN_WITH.items() if fits(text)] for text in map(_plain, cells))
    return frozenset(marks[0] for marks in fitting if len(marks) == 1)


def _straddles_a_thousand(column: list[str]) -> bool:
    """Say whether a column has cells like both 987 and 1.234, where the mark may separate thousands."""
    return any(len(cell) == 3 and cell.isdigit() for cell in column) and any(
        len(cell) == 5 and _IS_OPEN(cell) for cell in column
    )


def file_marks(sample: list[list[str]], semicolons: bool) -> frozenset[str]:
    """Return a file's decimal marks, from some cells of each column.

    The set is empty for most files, which give no cause to doubt the point.
    """
    cells = [cell for column in sample for cell in column]
    if not semicolons and "," not in "".join(cells):
        return frozenset()
    if (marks := proven_marks(set(cells))) or not semicolons:
        return marks
    if any(map(_straddles_a_thousand, sample)):
        return frozenset(".,")
    return frozenset("," if any(re.match(_OPEN[","], cell) for cell in cells) else "")


def read_numbers(cells: pl.Series, marks: frozenset[str], stated: bool) -> Floats:
    """Read a text column as numbers, with NaN where one is missing. `stated` says that the caller chose the mark."""
    if "," not in marks:
        quick = cells.cast(pl.Float64, strict=False)
    else:
        with_point = cells.str.contains(".", literal=True).fill_null(False)
        swapped = cells.str.replace(",", ".", literal=True) if "." not in marks else cells
        quick = swapped.cast(pl.Float64, strict=False).set(with_point, None)
    if quick.null_count() == cells.null_count():
        return quick.to_numpy()

    rows = (quick.is_null() & cells.is_not_null()).arg_true()
    texts = cells.gather(rows).to_list()
    values = quick.to_numpy(writable=True)
    known: dict[str, float] = {}
    mark: str | None = None
    for row, text in zip(rows.to_list(), texts, strict=True):
        if text not in known:
            readings = {".": np.nan} if is_missing(text) else _readings(text)
            if not readings:
                raise CellError(row, f"{quote(text)} is not a number. Correct it, or leave the cell empty.")
            if mark is None and ("," in text or _IS_OPEN(_plain(text))):
                mark = min(marks) if stated else _column_mark(cells, marks)
            known[text] = readings.get(mark or ".", next(iter(readings.values())))
        values[row] = known[text]
    return values


def _column_mark(cells: pl.Series, marks: frozenset[str]) -> str:
    """Choose the mark that settles a column's open cells, from its own evidence first and then the file's."""
    open_rows = {mark: cells.str.contains(pattern).arg_true() for mark, pattern in _OPEN.items()}
    open_marks = {mark for mark, rows in open_rows.items() if len(rows)}
    if not open_marks:
        return "."
    evidence = proven_marks(cells.drop_nulls().unique()) or marks
    # A comma first proven far down the file comes too late for the points already read as decimals.
    too_late = evidence == {","} and "," not in marks and "." in open_marks
    if len(evidence) == 1 and len(open_marks) == 1 and not too_late:
        return min(evidence)
    if not evidence and open_marks == {"."}:
        return "."
    row = min((rows for rows in open_rows.values() if len(rows)), key=len)[0]
    raise CellError(
        row,
        f"{quote(cells[row])} may have a decimal mark or a thousands separator. "
        "Say which mark is the decimal one with decimal=point or decimal=comma.",
    )
