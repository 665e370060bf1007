"""Every error as RFC 9457 problem+json."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from fastapi import Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match

from faultlens import errors

PROBLEM_TYPE = "application/problem+json"
_STATUSES = {
    errors.BadInputError: 422,
    errors.TooLargeError: 413,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.UnavailableError: 503,
}


class Problem(msgspec.Struct):
    """`detail` names the cause, where it is, and what to do."""

    type: str
    title: str
    status: int
    detail: str


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = Problem("about:blank", HTTPStatus(status).phrase, status, detail.encode(errors="replace").decode())
    return Response(msgspec.json.encode(body), status, headers, PROBLEM_TYPE)


async def answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, errors.FaultlensError):
        status = _STATUSES[type(error)]
        return problem(status, str(error), {"Retry-After": "1"} if status == 503 else None)
    if isinstance(error, ClientDisconnect):
        return problem(400, "The connection closed before the whole body arrived.")
    if not isinstance(error, HTTPException):
        logging.getLogger("faultlens").error("Failed on %r", request.scope["path"], exc_info=error)
        return problem(500, "faultlens failed on this request. Its log has the cause; please report it.")
    place = errors.quote(request.scope["path"])
    if error.status_code == 404:
        return problem(404, f"There is no route {place}. /docs lists the routes.")
    if error.status_code == 405:
        routes = [route for route in request.app.routes if route.matches(request.scope)[0] == Match.PARTIAL]
        allowed = ", ".join(sorted({method for route in routes for method in route.methods}))
        return problem(405, f"{place} does not take {request.method}. Use {allowed}.", {"Allow": allowed})
    return problem(error.status_code, error.detail, error.headers)
