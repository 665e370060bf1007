"""These routes serve the console's page and the files that it loads."""

import hashlib
import os
from importlib.resources import files
from pathlib import Path

from fastapi import Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Scope

from faultlens.api.auth import needs
from faultlens.api.dependencies import new_router

# Trusted Types make the browser refuse innerHTML and its like, so plant data cannot become markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
# Not `mimetypes`: on Windows it may call a script text/plain, which a browser will not run.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@needs(None)  # they hold no plant data, and a browser cannot send a key for them
class _Assets(StaticFiles):
    """Files are tagged by their content, since file times may differ between replicas and agree between releases."""

    def file_response(
        self, full_path: str | os.PathLike[str], stat_result: os.stat_result, scope: Scope, status_code: int = 200
    ) -> Response:
        path = Path(full_path)
        if path.suffix not in _MEDIA_TYPES:
            raise HTTPException(404)
        content = path.read_bytes()
        headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
        if headers["ETag"] in Headers(scope=scope).get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(content, status_code, headers, _MEDIA_TYPES[path.suffix])


router = new_router("Console", prefix="")
router.mount("/static/console", _Assets(packages=[("faultlens", "console")]))
router.mount("/static/uplot", _Assets(packages=[("uplot", "static")]))


@router.get("/", include_in_schema=False)
@needs(None)
async def console() -> Response:
    return HTMLResponse((files("faultlens.console") / "index.html").read_bytes(), headers=_HEADERS)
