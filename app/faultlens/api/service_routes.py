"""Health probes, and Swagger UI from an installed package."""

import asyncio
from typing import Annotated, Literal

from fastapi import Query, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from msgspec import Struct

from faultlens.api.routing import as_json, new_router
from faultlens.api.service import service_of
from faultlens.api.spec import answers
from faultlens.tables.options import Options

router = new_router("Service", prefix="")


class Health(Struct):
    status: Literal["ok"]


@router.get("/health/live", responses=answers(Health))
async def live(request: Request, options: Annotated[Options, Query()]) -> Response:
    """The process is running."""
    return as_json(Health("ok"))


@router.get("/health/ready", responses=answers(Health))
async def ready(request: Request, options: Annotated[Options, Query()]) -> Response:
    """The database answers; 503 if it does not."""
    await asyncio.to_thread(service_of(request).database.check)
    return as_json(Health("ok"))


@router.get("/docs", include_in_schema=False)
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
