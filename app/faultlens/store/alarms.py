"""Reads and writes alarms. Their columns repeat the parts of `content` that lists filter and sort by."""

from collections.abc import Sequence
from typing import cast

import sqlalchemy as sa

from faultlens.store.pending import Pending
from faultlens.store.schema import alarms

_CONTENT = sa.select(alarms.c.content)
_BY_ID = _CONTENT.where(alarms.c.id == sa.bindparam("alarm"))
_ADD = alarms.insert().returning(alarms.c.id)
_SAVE = alarms.update().where(alarms.c.id == sa.bindparam("alarm"))


def reserve(connection: sa.Connection, stream: int, model: str) -> int:
    """Insert a blank alarm and return its id. `save` must fill it in before the transaction ends."""
    blank = {"state": "open", "first_sequence": 0, "last_sequence": 0, "signals": 0, "content": b""}
    return int(connection.execute(_ADD, {"stream": stream, "model": model, **blank}).scalar_one())


def save(pending: Pending, alarm: int, **values: object) -> None:
    pending.add(_SAVE, {"alarm": alarm, **values})


def find(connection: sa.Connection, alarm: int) -> bytes | None:
    return cast(bytes | None, connection.scalar(_BY_ID, {"alarm": alarm}))


def newest(connection: sa.Connection, before: int | None, limit: int | None, **wanted: object) -> Sequence[bytes]:
    """Return the contents of the newest alarms with an id below `before`, and the `wanted` column values."""
    query = _CONTENT.where(*(alarms.c[name] == value for name, value in wanted.items() if value is not None))
    if before is not None:
        query = query.where(alarms.c.id < before)
    return connection.scalars(query.order_by(alarms.c.id.desc()).limit(limit)).all()


def largest(connection: sa.Connection, stream: int, start: int, end: int, limit: int) -> Sequence[bytes]:
    """Return the contents of the alarms with the most signals, among those that overlap a range of sequences."""
    query = _CONTENT.where(alarms.c.stream == stream, alarms.c.last_sequence >= start, alarms.c.first_sequence < end)
    return connection.scalars(
        query.order_by(alarms.c.signals.desc(), alarms.c.first_sequence.desc()).limit(limit)
    ).all()
