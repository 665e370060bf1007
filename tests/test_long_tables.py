from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from checks import NORMAL, assert_same
from faultlens.errors import BadInputError
from faultlens.tables.options import ReadOptions
from harness import fitted, table, verdicts

START = datetime(2026, 3, 1)
LONG = pl.DataFrame(
    [
        (f"{START + timedelta(minutes=row, milliseconds=130 * column):%Y-%m-%d %H:%M:%S.%f}0", name, str(value))
        for row, values in enumerate(NORMAL.rows())
        for column, (name, value) in enumerate(zip(NORMAL.columns, values, strict=True))
    ],
    schema=["DateTime", "TagName", "Value"],
    orient="row",
)


@pytest.mark.parametrize(
    "rows", [LONG, LONG.reverse(), LONG.sort("TagName")], ids=["by time", "newest first", "by tag"]
)
def test_a_historian_export_gives_the_wide_tables_model(melt, rows):
    expected = verdicts(melt, NORMAL, explain="all")
    assert_same(verdicts(fitted(rows.write_csv(), hold=5), NORMAL, explain="all"), expected)
    assert_same(verdicts(melt, rows.write_csv(), hold=5, explain="all"), expected)


def test_without_the_option_the_message_says_that_it_looks_long(melt):
    for attempt in (lambda: fitted(LONG.write_csv()), lambda: verdicts(melt, LONG.write_csv())):
        with pytest.raises(BadInputError, match=r"looks long.*hold=SECONDS"):
            attempt()


def aligned(lines, header="time,tag,value", **options):
    content = "\n".join([header, *(f"2026-03-01T00:00:{line}" for line in lines)])
    return table(content, ReadOptions(**options)).numbers(("a", "b"))


def test_a_value_is_held_up_to_the_stated_age_and_a_bad_one_ends_it():
    lines = ["00,a,1", "00,b,7", "10,a,2", "20,a,3", "30,a,4", "30,b,8", "35,a,5", "35,b,Bad"]
    np.testing.assert_array_equal(aligned(lines, hold=15), [[1, 7], [2, 7], [3, np.nan], [4, 8], [5, np.nan]])


def test_a_quality_scheme_is_never_guessed():
    lines = ["00,a,1,0", "00,b,7,192"]
    with pytest.raises(BadInputError, match=r"'0', '192'.*good=VALUE"):
        aligned(lines, "time,tag,value,quality", hold=1)
    np.testing.assert_array_equal(aligned(lines, "time,tag,value,quality", hold=1, good=["192"]), [[np.nan, 7]])


def test_a_wide_table_is_not_aligned():
    with pytest.raises(BadInputError, match="not one time, one tag"):
        fitted(NORMAL.write_csv(), hold=5)
