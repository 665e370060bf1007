"""The console's page, and the files that it loads."""

from importlib.resources import files
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles

from faultlens.api.routing import new_router
from faultlens.tables.options import Options

router = new_router("Console", prefix="")
router.mount("/static/console", StaticFiles(packages=[("faultlens", "console")]))
router.mount("/static/plotly", StaticFiles(packages=[("plotly", "package_data")]))


@router.get("/", include_in_schema=False)
async def console(request: Request, options: Annotated[Options, Query()]) -> Response:
    return HTMLResponse((files("faultlens.console") / "index.html").read_bytes())
