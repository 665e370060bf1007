"""Reads times as plants write them, and converts them to UTC."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from faultlens.errors import quote
from faultlens.tables.cells import CellError, is_missing
from faultlens.tables.options import ReadOptions

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30)
SPREADSHEET_DAYS = (20_000, 80_000)  # Counts in this range are a spreadsheet's days, from 1954 to 2119.
_LARGEST_SECONDS = 1e11  # A larger count of seconds would be past the year 5138, so it is in a finer unit.

_DATE_AND_CLOCK = re.compile(
    r"(?P<date>.{6,30}?)"
    r"(?:[T\s,_]+(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?"
    r"\s*(?P<half>[AP]M)?\s*(?:UTC|GMT)?(?P<zone>Z|[+-]\d\d(?::?\d\d)?|(?<=UTC)|(?<=GMT))?)?",
    re.IGNORECASE,
)
_PLAIN_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日"),
    *(f"%d{gap}{month}{gap}{year}" for gap in " -/" for month in ("%b", "%B") for year in ("%Y", "%y")),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
)
_ORDERED_FORMATS = {
    order: tuple(f"{first}{gap}{second}{gap}{year}" for gap in "/-." for year in ("%Y", "%y"))
    for order, first, second in (("dmy", "%d", "%m"), ("mdy", "%m", "%d"))
}


@lru_cache(maxsize=8192)
def _iso_date(text: str, order: str) -> str | None:
    for spelling in _PLAIN_FORMATS + _ORDERED_FORMATS[order]:
        with suppress(ValueError):
            return datetime.strptime(text, spelling).date().isoformat()
    return None


def _written_time(text: str, order: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    parts = _DATE_AND_CLOCK.fullmatch(text)
    day = _iso_date(parts["date"], order) if parts else None
    if parts is None or day is None:
        return None
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    zone = "" if parts["zone"] is None else parts["zone"].upper() or "Z"
    with suppress(ValueError):
        return datetime.fromisoformat(f"{day}T{hour:02}:{parts['minute'] or '00'}{parts['second'] or ''}{zone}")
    return None


def is_time(text: str) -> bool:
    return not text.isdigit() and any(_written_time(text, order) for order in _ORDERED_FORMATS)


def _counted_time(count: float, as_days: bool) -> datetime | None:
    """Read a number as a spreadsheet's days, or as the time since 1970. Return None if it is out of range."""
    with suppress(OverflowError, ValueError):
        if as_days:
            return _SPREADSHEET_DAY_ZERO + timedelta(milliseconds=round(count * 86_400_000))
        # Seconds, milli-, micro- or nanoseconds: only one of them falls between 1973 and 5138.
        per_second = next((unit for unit in (1, 1e3, 1e6) if abs(count) < _LARGEST_SECONDS * unit), 1e9)
        return EPOCH + timedelta(seconds=count / per_second)
    return None


def _as_count(text: str) -> float | None:
    is_compact_date = len(text) == 8 and text.isdigit() and _written_time(text, "dmy")
    is_count = text.isascii() and text.replace(",", ".").replace(".", "", 1).isdigit()
    return float(text.replace(",", ".")) if is_count and not is_compact_date else None


def date_order_of(texts: Sequence[str | None], usual: str | None = None) -> str | None:
    """Return "dmy" or "mdy" from the first date that fits only one way, and otherwise `usual`.

    Raise CellError if the order matters and nothing settles it.
    """
    open_row = None
    for row, text in enumerate(texts):
        if text is None or text[:4].isdigit():
            continue
        day_first, month_first = _written_time(text, "dmy"), _written_time(text, "mdy")
        if (day_first is None) != (month_first is None):
            return "dmy" if day_first else "mdy"
        # Nobody writes the month first with dots.
        if open_row is None and day_first != month_first and "." not in text[:3]:
            open_row = row
    if open_row is not None and not usual:
        raise CellError(
            open_row,
            f"{quote(texts[open_row])} may have the day or the month first. Add date_order=dmy or date_order=mdy.",
        )
    return usual


def read_times(
    texts: Sequence[str | None], options: ReadOptions, usual_order: str | None = None
) -> list[datetime | None]:
    """Read a column of times to UTC, with None where one is missing."""
    texts = [None if text is None or is_missing(text) else text for text in texts]
    counts = [None if text is None else _as_count(text) for text in texts]
    as_days = all(SPREADSHEET_DAYS[0] < count < SPREADSHEET_DAYS[1] for count in counts if count is not None)
    order = options.date_order or date_order_of(texts, usual_order) or "dmy"
    times: list[datetime | None] = []
    for row, (text, count) in enumerate(zip(texts, counts, strict=True)):
        time = None
        if text is not None:
            time = _written_time(text, order) if count is None else _counted_time(count, as_days)
            if time is None or not 1 < time.year < 9999:
                raise CellError(row, f"{quote(text)} is not a time. Write it like 2026-03-31T14:05:00Z.")
        times.append(time)
    return _in_utc(times, ZoneInfo(options.timezone))


def _in_utc(times: list[datetime | None], zone: ZoneInfo) -> list[datetime | None]:
    """Convert times to UTC, taking those without a zone as local to `zone`.

    In the hour that repeats in autumn, the file's order tells the two passes apart.
    """
    rows = [row for row, time in enumerate(times) if time is not None]
    clock = [time.replace(tzinfo=None) for time in times[:1] + times[-1:] if time is not None]
    if len(clock) == 2 and clock[0] > clock[1]:
        rows.reverse()
    previous = None
    for row in rows:
        time = times[row]
        assert time is not None
        if time.tzinfo is None:
            time = time.replace(tzinfo=zone)
            if previous is not None and time < previous <= time.replace(fold=1).astimezone(UTC):
                time = time.replace(fold=1)
        times[row] = previous = time.astimezone(UTC)
    return times
