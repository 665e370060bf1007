"""Setting streams up, describing them, and letting their old rows expire."""

from datetime import datetime, timedelta
from typing import Annotated

from msgspec import Meta, Struct, json

from faultlens.charts.chart import FALSE_ALARM_RATE
from faultlens.errors import ForbiddenError
from faultlens.model.verdicts.columns import Status
from faultlens.storage import Storage
from faultlens.store import audit, history, streams
from faultlens.store.clock import from_stamp, now, to_stamp
from faultlens.store.models import hold_model
from faultlens.store.streams import StreamRow
from faultlens.streams.ledger import Progress, progress_of
from faultlens.streams.options import StreamSettings
from faultlens.streams.points import STEPS


class Stream(Struct):
    name: str
    model: str
    version: Annotated[int | None, Meta(description="The model's active version, which the next write will use.")]
    description: str | None
    retention_days: float | None
    false_alarm_rate: float
    archived: bool
    created_at: datetime
    rows: Annotated[int, Meta(description="All that it has ever stored, as with `verdicts`.")]
    verdicts: int
    waiting: Annotated[int, Meta(description="Rows of subgroups that are not yet whole.")]
    last_seen: Annotated[datetime | None, Meta(description="When a new row last arrived.")]
    status: Annotated[Status | None, Meta(description="Of the last verdict, as is `summary`.")]
    summary: str | None
    alarm: Annotated[int | None, Meta(description="An alarm that has not ended, of the process if there is one.")]
    open_alarms: int
    acknowledged_alarms: int


def _described(row: StreamRow) -> Stream:
    progress = progress_of(row)
    return Stream(
        row.name,
        row.model,
        row.version,
        row.description,
        row.retention_days,
        row.false_alarm_rate or FALSE_ALARM_RATE,
        row.archived,
        from_stamp(row.created_at),
        progress.rows,
        progress.verdicts,
        len(progress.waiting),
        progress.last_seen,
        progress.status,
        progress.summary,
        progress.alarm or max(progress.sensor_alarms, default=None),
        progress.open_alarms,
        progress.acknowledged_alarms,
    )


def read_stream(storage: Storage, name: str) -> Stream:
    with storage.transaction() as connection:
        return _described(streams.existing(connection, name))


def list_streams(storage: Storage, after: str = "", limit: int | None = None, archived: bool = False) -> list[Stream]:
    with storage.transaction() as connection:
        return list(map(_described, streams.listed(connection, after, limit, archived)))


def put_stream(storage: Storage, name: str, settings: StreamSettings, actor: str, may_delete: bool = True) -> Stream:
    given = settings.model_dump(exclude_unset=True) | {"archived": False}
    with storage.transaction(writes=True) as connection:
        hold_model(connection, settings.model)
        if is_new := streams.find(connection, name) is None:
            blank = {"archived": False, "created_at": to_stamp(now()), "content": json.encode(Progress())}
            streams.add(connection, name=name, model=settings.model, **blank)
        stream = streams.existing(connection, name, locked=True)
        changes = {field: value for field, value in given.items() if getattr(stream, field) != value}
        if "retention_days" in changes and not may_delete:
            raise ForbiddenError("Only a key with the role admin may change retention_days, since it deletes rows.")
        if changes:
            streams.save(connection, stream.id, **changes)
        if changes or is_new:
            audit.record(connection, actor, "stream.put", name, **changes | {"model": settings.model})
        return _described(streams.existing(connection, name))


def archive_stream(storage: Storage, name: str, actor: str) -> None:
    with storage.transaction(writes=True) as connection:
        streams.save(connection, streams.existing(connection, name, locked=True).id, archived=True)
        audit.record(connection, actor, "stream.archive", name)


def expire_some(storage: Storage) -> bool:
    """Returns whether to call again at once."""
    with storage.transaction() as connection:
        names = streams.with_retention(connection)
    deleted = False
    for name in names:
        with storage.transaction(writes=True) as connection:
            stream = streams.existing(connection, name, locked=True)
            if stream.retention_days:
                deleted |= history.expire(
                    connection, stream.id, to_stamp(now() - timedelta(stream.retention_days)), STEPS
                )
    return deleted
