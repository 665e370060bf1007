"""Reads and writes webhook destinations, and the messages that wait for them."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from faultlens.store.database import lock
from faultlens.store.schema import outbox, webhooks

_FOR_THIS_WEBHOOK = outbox.c.webhook == webhooks.c.name
_LISTENERS = sa.select(webhooks.c.name).where(
    webhooks.c.stream.is_(None) | (webhooks.c.stream == sa.bindparam("stream"))
)


class Destination(NamedTuple):
    name: str
    url: str
    secret: str
    stream: str | None
    due_at: int
    failures: int
    last_error: str | None


class Message(NamedTuple):
    id: int
    webhook: str
    message: str
    content: bytes


def find(connection: sa.Connection, name: str) -> Destination | None:
    row = connection.execute(sa.select(webhooks).where(webhooks.c.name == name)).first()
    return None if row is None else Destination._make(row)


def listed(connection: sa.Connection, after: str = "", limit: int | None = None) -> list[Destination]:
    query = sa.select(webhooks).where(webhooks.c.name > after).order_by(webhooks.c.name).limit(limit)
    return list(map(Destination._make, connection.execute(query)))


def backlog(connection: sa.Connection, name: str) -> int:
    return connection.execute(sa.select(sa.func.count()).where(outbox.c.webhook == name)).scalar_one()


def put(connection: sa.Connection, destination: Destination) -> None:
    lock(connection, f"webhook {destination.name}")
    connection.execute(webhooks.delete().where(webhooks.c.name == destination.name))
    connection.execute(webhooks.insert().values(destination._asdict()))


def remove(connection: sa.Connection, name: str) -> None:
    connection.execute(webhooks.delete().where(webhooks.c.name == name))
    connection.execute(outbox.delete().where(outbox.c.webhook == name))


def enqueue(connection: sa.Connection, stream: str, contents: Sequence[bytes]) -> None:
    """Queue each of `contents` for every destination that listens to the stream."""
    if messages := [
        {"webhook": name, "message": f"msg_{secrets.token_hex(16)}", "content": content}
        for name in connection.scalars(_LISTENERS, {"stream": stream}).all()
        for content in contents
    ]:
        connection.execute(outbox.insert(), messages)


def due(connection: sa.Connection, now: int) -> list[Destination]:
    """Return the destinations that have a message waiting and may be sent to now."""
    query = sa.select(webhooks).where(webhooks.c.due_at <= now, sa.exists().where(_FOR_THIS_WEBHOOK))
    return list(map(Destination._make, connection.execute(query)))


def update_if_unchanged(connection: sa.Connection, seen: Destination, **values: object) -> bool:
    """Update a destination unless someone else has changed `due_at` since it was `seen`. Say whether it was updated."""
    unchanged = webhooks.update().where(webhooks.c.name == seen.name, webhooks.c.due_at == seen.due_at)
    return bool(connection.execute(unchanged.values(values)).rowcount)


def oldest(connection: sa.Connection, name: str) -> Message | None:
    row = connection.execute(sa.select(outbox).where(outbox.c.webhook == name).order_by(outbox.c.id).limit(1)).first()
    return None if row is None else Message._make(row)


def dequeue(connection: sa.Connection, message: Message, again: bool = False) -> None:
    """Take a message out. With `again`, it goes to the back of its queue."""
    gone = connection.execute(outbox.delete().where(outbox.c.id == message.id, outbox.c.message == message.message))
    if again and gone.rowcount:
        connection.execute(
            outbox.insert().values(webhook=message.webhook, message=message.message, content=message.content)
        )
