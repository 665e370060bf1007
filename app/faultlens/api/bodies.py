"""Request bodies in, and the format that the caller accepts out."""

import asyncio
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from faultlens.api.queries import explain_validation
from faultlens.errors import BadInputError, TooLargeError, UnavailableError
from faultlens.tables.limits import check_bytes
from faultlens.tables.options import ReadOptions
from faultlens.tables.read import is_plain_text, read_table
from faultlens.tables.table import Table
from faultlens.tables.write import WRITERS

JSON = "application/json"
SMALL_BODY = 32 * 1024  # scored in a few milliseconds, so it may stay in the serving process
_SPOOL_FROM = 4 * 2**20
_Fields = TypeVar("_Fields", bound=BaseModel)


class Body(NamedTuple):
    """A large body goes to the pool as a file, so that the serving process never holds it."""

    content: bytes | Path
    content_type: str

    def read(self) -> bytes:
        return self.content if isinstance(self.content, bytes) else self.content.read_bytes()

    @property
    def is_small(self) -> bool:
        """Whether the serving process may do the work itself."""
        content = self.content
        return isinstance(content, bytes) and len(content) <= SMALL_BODY and is_plain_text(content, self.content_type)

    @property
    def is_empty(self) -> bool:
        return isinstance(self.content, bytes) and not self.content.strip(b" \r\n{}[]")

    def table(self, options: ReadOptions) -> Table:
        return read_table(self.read(), self.content_type, options)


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
    while more and size < _SPOOL_FROM:
        chunk, more = await _next_chunk(request)
        chunks.append(chunk)
        size += len(chunk)
    if not more:
        yield Body(b"".join(chunks), content_type)
        return
    with tempfile.TemporaryDirectory(prefix="faultlens-") as folder:
        path = Path(folder, "body")
        try:
            with path.open("wb") as file:
                while chunks:
                    await asyncio.to_thread(file.writelines, chunks)
                    chunks.clear()
                    while more and len(chunks) < 16:
                        chunk, more = await _next_chunk(request)
                        chunks.append(chunk)
                        check_bytes(size := size + len(chunk))
        except OSError as error:
            raise UnavailableError(f"The body could not be kept in the temporary folder: {error.strerror}.") from None
        yield Body(path, content_type)


def spooled(pieces: Iterator[bytes]) -> bytes | Path:
    """For a pool process to hand back its answer: a pipe slows down badly on large ones."""
    start = b""
    for piece in pieces:
        start += piece
        if len(start) >= _SPOOL_FROM:
            with tempfile.NamedTemporaryFile(prefix="faultlens-", delete=False) as file, ExitStack() as on_failure:
                on_failure.callback(os.unlink, file.name)
                file.writelines(chain([start], pieces))
                on_failure.pop_all()
            return Path(file.name)
    return start


class _SpooledResponse(Response):
    """Ends with its last byte. A response that ends later can collide with the caller's next request."""

    def __init__(self, path: Path, media_type: str, headers: dict[str, str]) -> None:
        self._path, self._size = path, path.stat().st_size
        super().__init__(None, headers=headers | {"Content-Length": str(self._size)}, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._path.open("rb") as file:
                await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
                while chunk := await asyncio.to_thread(file.read, 2**20):
                    await send({"type": "http.response.body", "body": chunk, "more_body": file.tell() < self._size})
        finally:
            await asyncio.to_thread(self._path.unlink)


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
