"""The audit list records who changed what. An entry is written in the transaction of its change."""

from datetime import datetime
from typing import Annotated, Any

import sqlalchemy as sa
from msgspec import Meta, Struct, json

from faultlens.store.clock import from_stamp, now, to_stamp
from faultlens.store.schema import audit


class AuditEntry(Struct):
    id: int
    at: datetime
    actor: Annotated[str, Meta(description="The name of the key.")]
    action: str
    subject: str
    detail: dict[str, Any]


def record(connection: sa.Connection, actor: str, action: str, subject: object, **detail: object) -> None:
    entry = {"actor": actor, "action": action, "subject": str(subject), "content": json.encode(detail)}
    connection.execute(audit.insert().values(at=to_stamp(now()), **entry))


def newest(connection: sa.Connection, before: int | None, limit: int, subject: str | None) -> list[AuditEntry]:
    query = sa.select(audit).order_by(audit.c.id.desc()).limit(limit)
    if before is not None:
        query = query.where(audit.c.id < before)
    if subject is not None:
        query = query.where(audit.c.subject == subject)
    return [
        AuditEntry(row.id, from_stamp(row.at), row.actor, row.action, row.subject, json.decode(row.content))
        for row in connection.execute(query)
    ]
