"""Webhooks and the audit list. Both are for admins."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field, HttpUrl

from faultlens.alarms import webhooks
from faultlens.alarms.options import WebhookSettings
from faultlens.alarms.webhooks import Webhook
from faultlens.api.bodies import json_body
from faultlens.api.openapi import answers, takes_json
from faultlens.api.routing import as_json, caller_of, name_like, new_router
from faultlens.api.service import stored
from faultlens.options import Name, Options
from faultlens.paging import NumberedPageOptions, Page, PageOptions, page_of
from faultlens.storage import Storage
from faultlens.store import audit
from faultlens.store.audit import AuditEntry

router = new_router("Administration")
WebhookName = Annotated[str, name_like("andon")]
_EXAMPLE = WebhookSettings(url=HttpUrl("https://mes.example/faultlens"))


class AuditOptions(NumberedPageOptions):
    subject: Name | None = Field(None, description="Only this model, stream, key, webhook or alarm id.")


@router.put("/webhooks/{name}", responses=answers(Webhook), openapi_extra=takes_json(_EXAMPLE))
async def put_webhook(request: Request, options: Annotated[Options, Query()], name: WebhookName) -> Response:
    """Send alarm changes to an address, signed as Standard Webhooks. The answer holds the secret."""
    settings = await json_body(request, WebhookSettings)
    return as_json(await stored(request, webhooks.put_webhook, name, settings, caller_of(request).name))


@router.get("/webhooks", responses=answers(Page[Webhook]))
async def list_webhooks(request: Request, options: Annotated[PageOptions, Query()]) -> Response:
    """By name."""
    found = await stored(request, webhooks.list_webhooks, options.cursor or "", options.limit + 1)
    return as_json(page_of(found, options.limit, lambda webhook: webhook.name))


@router.get("/webhooks/{name}", responses=answers(Webhook))
async def read_webhook(request: Request, options: Annotated[Options, Query()], name: WebhookName) -> Response:
    """How many messages wait, and why."""
    return as_json(await stored(request, webhooks.read_webhook, name))


@router.delete("/webhooks/{name}", status_code=204, responses=answers(None, 204))
async def delete_webhook(request: Request, options: Annotated[Options, Query()], name: WebhookName) -> Response:
    """Stop sending, and drop the messages that wait."""
    await stored(request, webhooks.delete_webhook, name, caller_of(request).name)
    return Response(status_code=204)


@router.get("/audit", responses=answers(Page[AuditEntry]))
async def list_audit(request: Request, options: Annotated[AuditOptions, Query()]) -> Response:
    """Who changed a model, stream, key, webhook or alarm; newest first."""

    def read(storage: Storage) -> list[AuditEntry]:
        with storage.transaction() as connection:
            return audit.newest(connection, options.number, options.limit + 1, options.subject)

    return as_json(page_of(await stored(request, read), options.limit, lambda entry: entry.id))
