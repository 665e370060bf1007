"""Converts times to and from stamps, the microseconds since 1970 that the database holds."""

from datetime import UTC, datetime, timedelta

from faultlens.tables.times import EPOCH

_MICROSECOND = timedelta(microseconds=1)


def now() -> datetime:
    return datetime.now(UTC)


def to_stamp(time: datetime) -> int:
    return (time - EPOCH) // _MICROSECOND


def from_stamp(stamp: int) -> datetime:
    return EPOCH + stamp * _MICROSECOND
