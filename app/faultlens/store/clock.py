"""Times as the database holds them: microseconds since 1970."""

from datetime import UTC, datetime, timedelta

from faultlens.tables.times import EPOCH

_MICROSECOND = timedelta(microseconds=1)


def now() -> datetime:
    return datetime.now(UTC)


def to_stamp(time: datetime) -> int:
    return (time - EPOCH) // _MICROSECOND


def from_stamp(stamp: int) -> datetime:
    return EPOCH + stamp * _MICROSECOND
