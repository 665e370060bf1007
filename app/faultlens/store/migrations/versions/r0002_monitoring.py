"""Streams, alarms, webhooks, roles and the audit list."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _column(name: str, *kind: Any, nullable: bool = False, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *kind, nullable=nullable, **options)


def _stream(**options: Any) -> sa.Column[Any]:
    return _column("stream", sa.Integer, sa.ForeignKey("streams.id"), **options)


def upgrade() -> None:
    op.add_column("api_keys", _column("role", sa.String(20), server_default="admin"))
    op.add_column("api_keys", _column("revoked", sa.Boolean, server_default=sa.false()))
    op.create_table(
        "audit",
        _column("id", _SERIAL, primary_key=True),
        _column("at", sa.BigInteger),
        _column("actor", sa.String(100)),
        _column("action", sa.String(100)),
        _column("subject", sa.String(100)),
        _column("content", sa.LargeBinary),
    )
    op.create_table(
        "version_receipts",
        _column("name", sa.String(100), sa.ForeignKey("models.name"), primary_key=True),
        _column("key", sa.LargeBinary, primary_key=True),
        _column("fingerprint", sa.LargeBinary),
        _column("content", sa.LargeBinary),
    )
    op.create_table(
        "streams",
        _column("id", sa.Integer, primary_key=True),
        _column("name", sa.String(100), unique=True),
        _column("model", sa.String(100), sa.ForeignKey("models.name")),
        _column("description", sa.Text, nullable=True),
        _column("retention_days", sa.Float, nullable=True),
        _column("archived", sa.Boolean),
        _column("created_at", sa.BigInteger),
        _column("content", sa.LargeBinary),
    )
    op.create_table(
        "stream_versions",
        _stream(primary_key=True),
        _column("sequence", sa.BigInteger, primary_key=True),
        _column("model", sa.String(100)),
        _column("version", sa.Integer),
    )
    op.create_table(
        "runs",
        _stream(primary_key=True),
        _column("key", sa.LargeBinary, primary_key=True),
        _column("content", sa.LargeBinary),
    )
    op.create_table(
        "verdicts",
        _stream(primary_key=True),
        _column("sequence", sa.BigInteger, primary_key=True),
        _column("time", sa.BigInteger),
        _column("received_at", sa.BigInteger),
        _column("status", sa.SmallInteger),
        _column("alarm", sa.BigInteger, nullable=True),
        _column("content", sa.LargeBinary),
        sa.Index("verdicts_by_time", "stream", "time", "sequence"),
        sa.Index("verdicts_by_status", "stream", "status", "time", "sequence"),
    )
    op.create_table(
        "receipts",
        _stream(primary_key=True),
        _column("key", sa.LargeBinary, primary_key=True),
        _column("fingerprint", sa.LargeBinary),
        _column("received_at", sa.BigInteger),
        _column("content", sa.LargeBinary),
        sa.Index("receipts_by_age", "stream", "received_at"),
    )
    op.create_table(
        "points",
        _stream(primary_key=True),
        _column("step", sa.BigInteger, primary_key=True),
        _column("sequence", sa.BigInteger, primary_key=True),
        _column("content", sa.LargeBinary),
    )
    op.create_table(
        "alarms",
        _column("id", _SERIAL, primary_key=True),
        _stream(),
        _column("model", sa.String(100)),
        _column("state", sa.String(20)),
        _column("first_sequence", sa.BigInteger),
        _column("last_sequence", sa.BigInteger),
        _column("signals", sa.BigInteger),
        _column("content", sa.LargeBinary),
        sa.Index("alarms_by_stream", "stream", "id"),
        sa.Index("alarms_by_state", "state", "id"),
        sa.Index("alarms_by_size", "stream", "signals", "first_sequence", "last_sequence"),
    )
    op.create_table(
        "webhooks",
        _column("name", sa.String(100), primary_key=True),
        _column("url", sa.Text),
        _column("secret", sa.Text),
        _column("stream", sa.String(100), nullable=True),
        _column("due_at", sa.BigInteger),
        _column("failures", sa.Integer),
        _column("last_error", sa.Text, nullable=True),
    )
    op.create_table(
        "outbox",
        _column("id", _SERIAL, primary_key=True),
        _column("webhook", sa.String(100)),
        _column("message", sa.String(100)),
        _column("content", sa.LargeBinary),
        sa.Index("outbox_by_webhook", "webhook", "id"),
    )
