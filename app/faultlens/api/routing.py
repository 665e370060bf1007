"""Routes that FastAPI documents from their signatures, and that are called without its dependency solver."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar, get_type_hints

import msgspec
from fastapi import APIRouter, Path, Request, Response
from fastapi.routing import APIRoute

from faultlens import demo
from faultlens.api.auth import Caller
from faultlens.api.queries import parse_options
from faultlens.names import NAME_PATTERN, check_name
from faultlens.store.keys import Role

_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Any])
_roles: dict[Callable[..., Any], Role | None] = {}


def name_like(example: str) -> Any:
    return Path(pattern=NAME_PATTERN, openapi_examples={example: {"value": example}})


Name = Annotated[str, name_like(demo.NAME)]


def needs(role: Role | None) -> Callable[[_Endpoint], _Endpoint]:
    """The weakest role that may call a route; None for anyone. A route that does not say needs admin."""

    def mark(endpoint: _Endpoint) -> _Endpoint:
        _roles[endpoint] = role
        return endpoint

    return mark


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


class DirectRoute(APIRoute):
    """Calls `endpoint(request, options, **path)`."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.role = _roles.get(self.endpoint, "admin")
        self._options = get_type_hints(self.endpoint)["options"]

    def answer(self, request: Request) -> Awaitable[Response]:
        path = request.scope["path_params"]
        for name in path.values():
            check_name(name)
        answer: Awaitable[Response] = self.endpoint(
            request, parse_options(self._options, request.scope["query_string"]), **path
        )
        return answer


def new_router(tag: str, prefix: str = "/v1") -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=DirectRoute,
        default_response_class=Response,
        generate_unique_id_function=lambda route: route.name,
    )


def as_json(answer: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(answer), status, media_type="application/json")
