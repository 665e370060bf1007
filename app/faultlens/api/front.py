"""The front door: every request is checked, counted and logged here, and goes straight to its route.

FastAPI's middleware and dependency solver cost more than scoring a row. It still writes the
OpenAPI document, serves static files, and answers for paths and methods that do not exist.
"""

from time import perf_counter

from fastapi import FastAPI, Request, Response
from starlette.types import Receive, Scope, Send

from faultlens.api import logs, metrics
from faultlens.api.auth import admit
from faultlens.api.errors import answer_error
from faultlens.api.routing import DirectRoute

# They hold no plant data, and a browser cannot send a key for them.
_STATIC = ("/static/", "/openapi.json")


class Front:
    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._routes: dict[str, list[DirectRoute]] = {}
        for route in app.routes:
            for method in route.methods or () if isinstance(route, DirectRoute) else ():
                self._routes.setdefault(method, []).append(route)  # type: ignore[arg-type]
        self._routes["HEAD"] = self._routes["GET"]

    def _route_for(self, scope: Scope) -> DirectRoute | None:
        for route in self._routes.get(scope["method"], ()):
            if match := route.path_regex.fullmatch(scope["path"]):
                scope["path_params"] = match.groupdict()
                return route
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, route, headers = perf_counter(), self._route_for(scope), dict(scope["headers"])
        request_id = logs.begin_request(headers.get(b"x-request-id"))
        needed = route.role if route else None if scope["path"].startswith(_STATIC) else "read"
        admitted = admit(scope, headers, scope["state"]["service"].keyring, needed)
        if isinstance(admitted, Response):
            response, admitted = admitted, None
        elif route is None:
            return await self._app(scope, receive, send)
        else:
            scope["caller"], scope["header_values"] = admitted, headers
            request = Request(scope, receive)
            try:
                response = await route.answer(request)
            except Exception as error:
                response = await answer_error(request, error)
        response.raw_headers.append((b"x-request-id", request_id.encode()))
        seconds, status = perf_counter() - began, response.status_code
        metrics.count_request(route.path if route else "other", scope["method"] if route else "other", status, seconds)
        if needed or status >= 400:
            logs.log_request(scope, status, seconds, admitted and admitted.name)
        return await response(scope, receive, send)
