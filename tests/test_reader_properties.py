import csv
import io
from contextlib import suppress

import msgspec
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from checks import NORMAL
from faultlens.errors import FaultlensError
from faultlens.tables.options import ReadOptions
from harness import fitted, table, verdicts

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)
CELLS = (
    st.sampled_from(
        [
            "",
            " ",
            "1",
            "-2.5",
            "3,5",
            "1,234",
            "1.234",
            "1e400",
            "1e-300",
            "nan",
            "Bad",
            "x",
            '"',
            "°C",
            "Total",
            "2026-01-02",
            "01/02/26",
            "\0",
            "²",
            "٣",
        ]
    )
    | st.floats().map(repr)
    | st.integers().map(str)
)


@seeded
@given(
    rows=st.lists(st.lists(st.floats(-1e15, 1e15), min_size=3, max_size=3), min_size=1, max_size=8),
    repeats=st.sampled_from([1, 210]),
    style=st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("|", ".")]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from([[], [["Report"], []]]),
)
def test_numbers_survive_every_way_of_saving_them(rows, repeats, style, quoting, end, encoding, title):
    names, (separator, mark) = ("Temp °C", "flow, raw", "a;b"), style
    cells = [[repr(value).replace(".", mark) for value in row] for row in rows * repeats]
    csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator=end).writerows(
        [*title, names, *cells]
    )
    assert table(file.getvalue().encode(encoding), ReadOptions()).numbers(names).tolist() == rows * repeats


def fit_and_score(content, melt):
    """Anything may be refused, but only with our own errors, and no answer may fail to encode."""
    with suppress(FaultlensError):
        model = fitted(content)
        assert msgspec.json.decode(msgspec.json.encode(model.report), type=type(model.report))
        assert len(verdicts(model, content, explain="all")) >= model.report.rows
    with suppress(FaultlensError):
        for verdict in verdicts(melt, content, time="time" if b"time" in content else None):
            assert verdict["status"] != "in_control" or verdict["charts"]["t2"]["value"] is not None


@seeded
@given(st.lists(st.tuples(st.integers(0, 27), st.integers(0, 4), CELLS), max_size=30), st.sampled_from(",;\t"))
def test_a_table_with_any_cells_is_read_or_refused(melt, edits, separator):
    rows = NORMAL.with_columns(time=pl.lit("2026-01-02 03:04")).cast(pl.String)
    grid = [list(rows.columns), *map(list, rows.rows())]
    for row, column, cell in edits:
        grid[row][column] = cell
    fit_and_score("\n".join(map(separator.join, grid)).encode(), melt)


@seeded
@given(st.lists(st.lists(CELLS, min_size=2, max_size=4), max_size=12), st.sampled_from(",;\t"))
def test_any_small_grid_is_read_or_refused(melt, grid, separator):
    fit_and_score("\n".join(map(separator.join, [["a", "b", "c"], *grid])).encode(), melt)


@seeded
@given(st.sampled_from([b"", b"[", b'{"', b"sep=", b"\xff\xfe", b"\x1f\x8b", b"PK\x03\x04", b"PAR1\x15"]), st.binary())
def test_any_bytes_are_read_or_refused(melt, start, rest):
    fit_and_score(start + rest, melt)
