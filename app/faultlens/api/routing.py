"""Routes that FastAPI documents from their signatures, and that are called without its dependency solver."""

import re
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, get_type_hints

import msgspec
from fastapi import APIRouter, Path, Request, Response
from fastapi.routing import APIRoute

from faultlens import demo
from faultlens.api.queries import parse_options
from faultlens.errors import BadInputError, quote

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
_is_name = re.compile(NAME_PATTERN).fullmatch


def name_like(example: str) -> Any:
    return Path(pattern=NAME_PATTERN, openapi_examples={example: {"value": example}})


Name = Annotated[str, name_like(demo.NAME)]


class DirectRoute(APIRoute):
    """Calls `endpoint(request, options, **path)`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        endpoint, options_kind = self.endpoint, get_type_hints(self.endpoint)["options"]

        async def handle(request: Request) -> Response:
            path = request.scope["path_params"]
            for name in path.values():
                if not _is_name(name):
                    raise BadInputError(
                        f"{quote(name)} cannot be a name. Use up to 100 letters (a to z), digits, dots, "
                        "hyphens and underscores, starting with a letter or digit."
                    )
            response: Response = await endpoint(
                request, parse_options(options_kind, request.scope["query_string"]), **path
            )
            return response

        return handle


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
