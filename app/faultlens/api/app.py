"""Putting the application together."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from faultlens.api.errors import answer_error
from faultlens.api.front import Front
from faultlens.api.openapi import build_spec
from faultlens.api.routes import admin, alarms, console, diagnosis, models, service, streams
from faultlens.api.service import Service
from faultlens.settings import Settings

_DESCRIPTION = """Is the process out of control, which measurements moved, and which parameter is to blame?

**Fit** a model on rows from a good period, **train** it on labelled faults, then **score** new rows,
or write them to a **stream** to keep their history and raise alarms.
The table goes in the body, and the options in the query. Only `"status": "in_control"` means good."""


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[dict[str, Service]]:
    shared = Service(Settings())
    async with shared.running():
        yield {"service": shared}


def create_app() -> FastAPI:
    app = FastAPI(
        title="faultlens",
        version=version("faultlens"),
        description=_DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_lifespan,
        exception_handlers={HTTPException: answer_error},
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    # Not include_router, whose nested matching is paid for on every request.
    for module in (
        diagnosis,
        models,
        streams,
        alarms,
        admin,
        service,
        console,
    ):
        app.router.routes.extend(module.router.routes)
    app.mount("/static/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))
    app.openapi = cache(partial(build_spec, app))  # type: ignore[method-assign]
    return app


def create_worker() -> Front:
    """What one worker serves. `faultlens serve` has already prepared the database."""
    front = Front(create_app())
    gc.freeze()  # a full collection would otherwise walk every library's objects, and stall requests for 0.1 s
    gc.set_threshold(20_000)  # the requests of one turn of the loop are over before it is reached
    gc.enable()
    return front
