"""Health probes, metrics, and Swagger UI from an installed package."""

import asyncio
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from msgspec import Struct
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from faultlens.api import metrics
from faultlens.api.openapi import answers
from faultlens.api.routing import as_json, caller_of, needs, new_router
from faultlens.api.service import service_of, stored
from faultlens.options import Options
from faultlens.store.keys import Role

router = new_router("Service", prefix="")


class Health(Struct):
    status: Literal["ok"]
    key_needed: bool


class Identity(Struct):
    name: str
    role: Role


@router.get("/health/live", responses=answers(Health))
@needs(None)
async def live(request: Request, options: Annotated[Options, Query()]) -> Response:
    """The process is running."""
    return as_json(Health("ok", service_of(request).keyring is not None))


@router.get("/health/ready", responses=answers(Health))
@needs(None)
async def ready(request: Request, options: Annotated[Options, Query()]) -> Response:
    """The database answers; 503 if it does not."""
    await asyncio.to_thread(service_of(request).storage.database.check)
    return as_json(Health("ok", service_of(request).keyring is not None))


@router.get("/metrics", responses=answers(None, files=["text/plain"]))
@needs("read")
async def read_metrics(request: Request, options: Annotated[Options, Query()]) -> Response:
    """For Prometheus. Counts cover all the workers of this replica."""
    return Response(await stored(request, metrics.exposition), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/v1/whoami", responses=answers(Identity))
@needs("read")
async def whoami(request: Request, options: Annotated[Options, Query()]) -> Response:
    """The name and role of the caller's key."""
    return as_json(Identity(*caller_of(request)))


@router.get("/docs", include_in_schema=False)
@needs(None)
async def docs(request: Request, options: Annotated[Options, Query()]) -> Response:
    # Relative addresses also work behind a proxy that adds a prefix.
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="faultlens API",
        swagger_js_url="static/swagger/swagger-ui-bundle.js",
        swagger_css_url="static/swagger/swagger-ui.css",
        swagger_favicon_url="static/swagger/favicon-32x32.png",
        swagger_ui_parameters={
            "validatorUrl": None,
            "displayRequestDuration": True,
            "defaultModelsExpandDepth": 0,
        },
    )
