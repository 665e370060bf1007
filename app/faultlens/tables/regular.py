"""A long CSV file at Polars' speed, if every line is one whole row. Any other is read line by line."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from faultlens.tables.cells import as_text
from faultlens.tables.kinds import FrameTable
from faultlens.tables.layout import Layout, Line, is_blank_line, is_footer
from faultlens.tables.limits import count_of
from faultlens.tables.numbers import file_marks
from faultlens.tables.table import Source

_PLAIN_NUMBERS = re.compile(r"(?:(?:-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)?\0)*+")


class _CsvTable(FrameTable):
    def __init__(
        self, header: tuple[str, ...], frame: pl.DataFrame, source: Source, read: Callable[..., pl.DataFrame]
    ) -> None:
        super().__init__(header, frame, source)
        self._read = read

    def texts(self, name: str) -> list[str | None]:
        """A column that was read as numbers is read again, so that an id such as 007 keeps its spelling."""
        position = self.positions((name,))[0]
        if self._columns[position].dtype == pl.String:
            return super().texts(name)
        return list(map(as_text, self._read(columns=[position]).to_series()))


def _has_odd_lines(frame: pl.DataFrame, layout: Layout) -> bool:
    """Blank lines, a repeated header, a footer, or values past the header's width."""
    first, width = frame.to_series(0), len(layout.header)
    if is_footer(frame.row(-1)) or any(column.null_count() < frame.height for column in frame.get_columns()[width:]):
        return True
    if first.dtype != pl.String and not first.has_nulls():
        return False
    suspect = first.is_null()
    if first.dtype == pl.String:
        suspect |= (first.str.strip_chars() == "") | (first == layout.header_cells[0])
    rows = frame.filter(suspect).iter_rows() if suspect.any() else ()
    return any(is_blank_line(row) or [cell or "" for cell in row] == layout.header_cells for row in rows)


def regular_table(
    text: bytes, start: int, separator: str, layout: Layout, sample: Sequence[Line], source: Source
) -> FrameTable | None:
    """`start` is the offset of the first row, and `sample` the first rows."""
    end = len(text) - len(text[-1000:]) + len(text[-1000:].rstrip(b"\r\n"))
    height, cells = count_of("\n", text, start, end) + 1, len(sample[0].cells)
    if any(len(line.cells) != cells for line in sample) or cells < len(layout.header):
        return None
    quoted = text.find(b'"', start) >= 0
    if b"\n" not in text[max(start - 1, 0) : start] or (quoted and f'{separator} "'.encode() in text):
        return None
    columns = [list(column) for column in zip(*(line.cells for line in sample), strict=True)]
    source.marks = file_marks(columns, source.semicolons)
    plain = "," not in source.marks and source.options.decimal != "comma"
    typed = [
        pl.Float64 if plain and _PLAIN_NUMBERS.fullmatch("\0".join(column) + "\0") else pl.String for column in columns
    ]

    skipped = text.count(b"\n", 0, start)
    read = partial(pl.read_csv, text, has_header=False, separator=separator, skip_lines=skipped, infer_schema=False)
    for types in (typed, None) if pl.Float64 in typed else (None,):
        # A word further down a column of numbers needs the second reading, as text.
        with suppress(pl.exceptions.PolarsError):
            frame = read(schema_overrides=types)
            break
    else:
        return None
    if not height <= frame.height <= height + text.count(b"\n", end) or frame.width != cells:
        return None
    frame = frame.head(height)
    # Polars pads a short line with nulls, which would shift its values into the wrong columns.
    last_has_gaps = frame.to_series(len(layout.header) - 1).has_nulls()
    if (last_has_gaps and count_of(separator, text, start) != height * (cells - 1)) or _has_odd_lines(frame, layout):
        return None
    return _CsvTable(
        layout.header,
        frame[:, : len(layout.header)] if cells > len(layout.header) else frame,
        source,
        lambda **options: read(**options).head(height),
    )
