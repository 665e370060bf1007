"""Reading a stream's stored verdicts."""

from collections.abc import Iterator
from typing import NamedTuple

from faultlens.errors import NotFoundError, quote
from faultlens.model.verdicts import STATUSES
from faultlens.monitoring.alarms import read_alarm
from faultlens.monitoring.options import HistoryOptions, Stretch
from faultlens.monitoring.records import Observation, observations_from
from faultlens.store import history, streams
from faultlens.store.clock import to_stamp
from faultlens.store.history import Selection
from faultlens.store.storage import Storage

_AT_ONCE = 10_000


class StoredPage(NamedTuple):
    contents: list[bytes]  # each an Observation as JSON
    next: str | None


def selection_of(stretch: Stretch) -> Selection:
    since, until = (to_stamp(time) if time else None for time in (stretch.since, stretch.until))
    return Selection(since, until, stretch.start, stretch.end)


def read_page(storage: Storage, name: str, options: HistoryOptions) -> StoredPage:
    selection = selection_of(options)._replace(status=options.status and STATUSES.index(options.status))
    if options.alarm is not None:
        alarm = read_alarm(storage, options.alarm)
        if alarm.stream != name:
            raise NotFoundError(f"Alarm {alarm.id} belongs to the stream {quote(alarm.stream)}. Ask there.")
        start, end = max(options.start or 0, alarm.first_sequence), alarm.last_sequence + 1
        selection = selection._replace(
            start=start, end=end if options.end is None else min(options.end, end), alarm=alarm.id
        )
    time, _, sequence = (options.cursor or "").partition("_")
    after = (int(time), int(sequence)) if options.cursor else None
    by_time, backwards = options.order.endswith("time"), options.order.startswith("-")
    with storage.transaction() as connection:
        stream = streams.existing(connection, name)
        rows = history.page(connection, stream.id, selection, options.limit + 1, by_time, backwards, after)
    last = rows[options.limit - 1] if len(rows) > options.limit else None
    return StoredPage([row[2] for row in rows[: options.limit]], last and f"{last[0]}_{last[1]}")


def observations_in(storage: Storage, name: str, selection: Selection) -> Iterator[Observation]:
    """In time order."""
    after = None
    while True:
        with storage.transaction() as connection:
            rows = history.page(
                connection, streams.existing(connection, name).id, selection, _AT_ONCE, True, False, after
            )
        yield from observations_from(row[2] for row in rows)
        if len(rows) < _AT_ONCE:
            return
        after = rows[-1][:2]
