"""Aligns a historian's long export, with one line for each time and tag, to one row for each scan."""

from typing import NamedTuple

import numpy as np
import polars as pl

from faultlens.arrays import Floats, Ints
from faultlens.errors import BadInputError, quote, quote_all
from faultlens.names import key
from faultlens.tables.cells import as_text
from faultlens.tables.limits import check_shape
from faultlens.tables.roles import column_kind, is_time_name
from faultlens.tables.table import FrameTable, Source, Table

_MOST_COLUMNS = 10  # A long table has a time, a tag, a value and only a few other columns.
_TAGS_A_TIME = 1.5  # More tags than this for each time, on average, show that the tags are scanned together.

_TAG_NAMES = {"tag", "tagname", "tagpath", "tagid", "name", "variable", "sensor", "signal", "point", "item"}
_VALUE_NAMES = {"value", "val", "reading", "wert"}
_QUALITY_NAMES = {"quality", "opcquality", "qualitydetail", "status", "statuscode"}


class LongColumns(NamedTuple):
    time: str
    tag: str
    value: str
    qualities: list[str]


def _named(table: Table, names: set[str]) -> list[str]:
    return [name for name in table.names if key(name).replace("_", "") in names]


def long_columns(table: Table, asked: bool = False) -> LongColumns | None:
    """Return the time, tag and value columns if the table looks long, and None otherwise.

    A table of time, operator and weight has the same three kinds of column. So unless the caller `asked` for
    alignment, the names or a repeating time must confirm it.
    """
    if not 3 <= len(table.names) <= _MOST_COLUMNS:
        return None
    qualities = _named(table, _QUALITY_NAMES)
    kinds = {name: column_kind(table, name) for name in table.names if name not in qualities}
    times = [name for name, kind in kinds.items() if kind == "time" or is_time_name(name)]
    texts = [name for name, kind in kinds.items() if kind in ("category", "identifier") and name not in times]
    numbers = [name for name, kind in kinds.items() if kind == "number" and name not in times]
    named_tags, named_values = _named(table, _TAG_NAMES), _named(table, _VALUE_NAMES)
    tags, values = named_tags or texts, named_values or numbers
    if not times or len(tags) != 1 or len(values) != 1 or tags == values:
        return None
    if not asked:
        stamps, tagged = table.texts(times[0]), table.texts(tags[0])
        shares_times = len(set(zip(stamps, tagged, strict=True))) > _TAGS_A_TIME * len(set(stamps))
        if len(set(tagged)) < 2 or not (shares_times or named_tags or named_values):
            return None
    return LongColumns(times[0], tags[0], values[0], qualities)


def _good_values(table: Table, columns: LongColumns) -> Floats:
    """Return the values, with NaN where the quality is not one of the `good` ones."""
    values = table.numbers((columns.value,))[:, 0]
    good = {key(value) for value in table.source.options.good}
    for name in columns.qualities[:1]:
        qualities = [key(text or "") for text in table.texts(name)]
        if good:
            values[[quality not in good for quality in qualities]] = np.nan
        elif len(set(qualities)) > 1:
            # 0 is good in OPC UA and bad in OPC DA, so no scheme can be assumed.
            raise BadInputError(
                f"Column {quote(name)} holds the qualities {quote_all(sorted(set(qualities)))}. "
                "Say which are good with good=VALUE, repeated for each."
            )
    return values


def _scan_ends(times: Ints, tags: Ints) -> Ints:
    """Return the last instant of each scan. A scan ends just before one of its tags reports again."""
    ends: list[int] = []
    last_seen: dict[int, int] = {}
    scan_start = previous_instant = instant = int(times[0])
    for time, tag in zip(times.tolist(), tags.tolist(), strict=True):
        if time != instant:
            previous_instant, instant = instant, time
        if scan_start <= last_seen.get(tag, time) < time:
            ends.append(previous_instant)
            scan_start = time
        last_seen[tag] = time
    return np.array([*ends, instant])


def align(table: Table, hold_seconds: float) -> Table:
    """Make a table with a row for each scan and a column for each tag.

    A cell holds the tag's latest value, or NaN if that is more than `hold_seconds` old.
    """
    columns = long_columns(table, asked=True)
    if columns is None:
        raise BadInputError(
            f"`hold` aligns a long table, but the columns {quote_all(table.names)} are not one time, one tag "
            "and one value. Name them time, tag and value, or leave `hold` out."
        )
    stamps, names = table.times(columns.time), table.texts(columns.tag)
    for name, cells in ((columns.time, stamps), (columns.tag, names)):
        if None in cells:
            raise table.cell_error(cells.index(None), name, "the cell is empty. Every line needs a time and a tag.")
    codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
    check_shape(columns=len(codes))
    times = pl.Series(stamps).dt.epoch("us").to_numpy()
    order = np.argsort(times, kind="stable")
    times, values = times[order], _good_values(table, columns)[order]
    tags = np.array([codes[name] for name in names])[order]
    ends = _scan_ends(times, tags)
    check_shape(len(ends), len(codes))

    aligned = [pl.from_epoch(pl.Series(ends), "us").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")]
    for tag_lines in np.split(np.argsort(tags, kind="stable"), np.cumsum(np.bincount(tags))[:-1]):
        latest = np.searchsorted(times[tag_lines], ends, side="right") - 1
        fresh = (latest >= 0) & (ends - times[tag_lines][latest] <= hold_seconds * 1e6)
        aligned.append(pl.Series(np.where(fresh, values[tag_lines][latest], np.nan)))
    frame = pl.DataFrame({str(position): column for position, column in enumerate(aligned)})
    header = (columns.time, *(as_text(name) or "" for name in codes))
    return FrameTable(header, frame, Source(table.source.options, notices=table.source.notices))
