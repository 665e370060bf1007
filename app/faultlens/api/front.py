"""The front door: every request is checked here, and goes straight to its route.

FastAPI's middleware and dependency solver cost more than scoring a row. It still writes the
OpenAPI document, serves static files, and answers for paths and methods that do not exist.
"""

from fastapi import FastAPI, Request
from starlette.types import Receive, Scope, Send

from faultlens.api.guard import refusal
from faultlens.api.problems import answer_error
from faultlens.api.routing import DirectRoute


class Front:
    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._routes = [
            (route.methods or (), route.path_regex.fullmatch, route.get_route_handler())
            for route in app.routes
            if isinstance(route, DirectRoute)
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if refused := refusal(scope, scope["state"]["service"].key_digests):
            return await refused(scope, receive, send)
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        for methods, matches, handle in self._routes:
            if method in methods and (match := matches(scope["path"])):
                scope["path_params"] = match.groupdict()
                request = Request(scope, receive)
                try:
                    response = await handle(request)
                except Exception as error:
                    response = await answer_error(request, error)
                return await response(scope, receive, send)
        return await self._app(scope, receive, send)
