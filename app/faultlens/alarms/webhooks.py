"""Where alarm changes are sent."""

import base64
import secrets
from typing import Annotated

import sqlalchemy as sa
from msgspec import Meta, Struct

from faultlens.alarms.options import WebhookSettings
from faultlens.errors import NotFoundError, quote
from faultlens.storage import Storage
from faultlens.store import audit, outbox, streams
from faultlens.store.outbox import Destination


class Webhook(Struct):
    name: str
    url: str
    stream: str | None
    secret: Annotated[str | None, Meta(description="Only in the answer to PUT.")]
    waiting: Annotated[int, Meta(description="Messages not yet delivered.")]
    failures: Annotated[int, Meta(description="In a row, since the last delivery.")]
    last_error: str | None


def _described(connection: sa.Connection, destination: Destination, secret: str | None = None) -> Webhook:
    return Webhook(
        destination.name,
        destination.url,
        destination.stream,
        secret,
        outbox.backlog(connection, destination.name),
        destination.failures,
        destination.last_error,
    )


def _existing(connection: sa.Connection, name: str) -> Destination:
    if (destination := outbox.find(connection, name)) is None:
        raise NotFoundError(f"There is no webhook {quote(name)}. GET /v1/webhooks lists them.")
    return destination


def read_webhook(storage: Storage, name: str) -> Webhook:
    with storage.transaction() as connection:
        return _described(connection, _existing(connection, name))


def list_webhooks(storage: Storage, after: str = "", limit: int | None = None) -> list[Webhook]:
    with storage.transaction() as connection:
        return [_described(connection, destination) for destination in outbox.listed(connection, after, limit)]


def put_webhook(storage: Storage, name: str, settings: WebhookSettings, actor: str) -> Webhook:
    """Messages that are waiting go to the new address, at once."""
    with storage.transaction(writes=True) as connection:
        if settings.stream:
            streams.existing(connection, settings.stream)
        earlier = outbox.find(connection, name)
        secret = (
            settings.secret
            or (earlier and earlier.secret)
            or f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        )
        outbox.put(connection, destination := Destination(name, str(settings.url), secret, settings.stream, 0, 0, None))
        # The rest of an address often holds a token.
        audit.record(connection, actor, "webhook.put", name, host=settings.url.host, stream=settings.stream)
        return _described(connection, destination, secret)


def delete_webhook(storage: Storage, name: str, actor: str) -> None:
    with storage.transaction(writes=True) as connection:
        _existing(connection, name)
        undelivered = outbox.backlog(connection, name)
        outbox.remove(connection, name)
        audit.record(connection, actor, "webhook.delete", name, undelivered=undelivered)
