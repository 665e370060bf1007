"""Request bodies in, and the format that the caller accepts out."""

import asyncio
import os
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from faultlens.errors import BadInputError, TooLargeError
from faultlens.options import explain_validation
from faultlens.runtime.spool import SPOOL_FROM, Body, no_room
from faultlens.tables.limits import check_bytes
from faultlens.tables.write import WRITERS

JSON = "application/json"
_CHUNK = 2**20
_Fields = TypeVar("_Fields", bound=BaseModel)


def header(request: Request, name: bytes) -> str:
    return str(request.scope["header_values"].get(name, b"").decode("latin-1"))


def idempotency_key(request: Request) -> str:
    """Empty if there is none."""
    return header(request, b"idempotency-key").strip()


async def _next_chunk(request: Request) -> tuple[bytes, bool]:
    message = await request.receive()
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    return message.get("body", b""), message.get("more_body", False)


@asynccontextmanager
async def received(request: Request) -> AsyncIterator[Body]:
    check_bytes(int(header(request, b"content-length") or 0))
    content_type, chunks, size, more = header(request, b"content-type"), [], 0, True
    while more and size < _CHUNK:
        chunk, more = await _next_chunk(request)
        chunks.append(chunk)
        size += len(chunk)
    if size < SPOOL_FROM:
        yield Body(b"".join(chunks), content_type)
        return
    with ExitStack() as cleaning:
        try:
            handle, name = tempfile.mkstemp(prefix="faultlens-")
            cleaning.callback(lambda: _remove(Path(name), size))
            with os.fdopen(handle, "wb") as file:
                file.writelines(chunks)
                while more:
                    chunks.clear()
                    while more and len(chunks) < 16:
                        chunk, more = await _next_chunk(request)
                        chunks.append(chunk)
                        check_bytes(size := size + len(chunk))
                    await asyncio.to_thread(file.writelines, chunks)
        except OSError as error:
            raise no_room(error) from None
        yield Body(Path(name), content_type)


def _remove(path: Path, size: int) -> None:
    """Freeing a large file's pages takes long enough to be felt by other requests."""
    path.unlink() if size < 4 * _CHUNK else asyncio.get_running_loop().run_in_executor(None, path.unlink)


class _SpooledResponse(Response):
    """Ends with its last byte. A response that ends later can collide with the caller's next request."""

    def __init__(self, path: Path, media_type: str, headers: dict[str, str]) -> None:
        self._path, self._size = path, path.stat().st_size
        super().__init__(None, headers=headers | {"Content-Length": str(self._size)}, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            # It has just been written, so it is read from memory.
            with self._path.open("rb", buffering=0) as file:
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                while chunk := file.read(_CHUNK // 4):
                    await asyncio.sleep(0)
                    await send({"type": "http.response.body", "body": chunk, "more_body": file.tell() < self._size})
        finally:
            _remove(self._path, self._size)


def respond(answer: bytes | Path, media_type: str, headers: dict[str, str] | None = None) -> Response:
    if isinstance(answer, bytes):
        return Response(answer, headers=headers, media_type=media_type)
    return _SpooledResponse(answer, media_type, headers or {})


def answer_format(request: Request) -> str:
    return _most_wanted(header(request, b"accept"))


@lru_cache(maxsize=64)
def _most_wanted(accept: str) -> str:
    """The most wanted of the formats on offer; JSON if the caller has no preference."""
    wanted = []
    for entry in accept.lower().split(","):
        media_type, _, parameters = entry.partition(";")
        stated = re.search(r"q=([01]?\.\d+|[01])", parameters)
        wanted.append((-float(stated[1]) if stated else -1, "*" in media_type, media_type.strip()))
    for weight, _, media_type in sorted(wanted, key=lambda choice: choice[:2]):
        if weight and media_type in (JSON, "*/*", "application/*", ""):
            return JSON
        if weight and media_type in WRITERS:
            return media_type
    raise HTTPException(
        406, f"No format in the Accept header is on offer. Ask for one of: {', '.join([JSON, *WRITERS])}."
    )


async def json_body(request: Request, kind: type[_Fields]) -> _Fields:
    async with received(request) as body:
        if not isinstance(body.content, bytes):
            raise TooLargeError("The body is far too large for this route. Send the small JSON object it documents.")
        try:
            return kind.model_validate_json(body.content or b"{}")
        except ValidationError as error:
            raise BadInputError(f"In the JSON body, {explain_validation(error.errors())}") from None
