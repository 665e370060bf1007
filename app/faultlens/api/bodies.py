"""Bodies are received here, large ones into the spool, and answers are sent in the format that the caller accepts."""

import asyncio
import os
import re
import tempfile
from functools import lru_cache
from pathlib import Path

import msgspec
from fastapi import HTTPException, Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from faultlens.runtime.spool import SPOOL_FROM, Body, no_room
from faultlens.tables.limits import check_bytes
from faultlens.tables.write import WRITERS

JSON = "application/json"
HEADERS_KEY = "faultlens.headers"  # the middleware puts the headers in the scope as a dict, which is quick to search
_CHUNK = 2**20
_CHUNKS_IN_A_WRITE = 16


def _headers(request: Request) -> dict[bytes, bytes]:
    headers: dict[bytes, bytes] = request.scope[HEADERS_KEY]
    return headers


def idempotency_key(request: Request) -> str:
    """Return the Idempotency-Key header, which is empty if there is none."""
    return _headers(request).get(b"idempotency-key", b"").decode("latin-1").strip()


async def _next_chunk(receive: Receive) -> tuple[bytes, bool]:
    message = await receive()
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    return message.get("body", b""), message.get("more_body", False)


class Upload:
    """`async with Upload(request) as body` receives the body. A large one goes to a file, which is removed on leaving.

    It is no dependency, since a route first checks what it can without the body. It is a class because
    `asynccontextmanager` would slow the hot routes.
    """

    _path: Path | None = None
    _size = 0

    def __init__(self, request: Request) -> None:
        self._receive, self._headers = request.receive, _headers(request)

    async def __aenter__(self) -> Body:
        check_bytes(int(self._headers.get(b"content-length") or 0))
        content_type, chunks, more = self._headers.get(b"content-type", b"").decode("latin-1"), [], True
        while more and self._size < _CHUNK:
            chunk, more = await _next_chunk(self._receive)
            chunks.append(chunk)
            self._size += len(chunk)
        if self._size < SPOOL_FROM:
            return Body(b"".join(chunks), content_type)
        try:
            return Body(await self._spool(chunks, more), content_type)
        except BaseException:
            await self.__aexit__()
            raise

    async def _spool(self, chunks: list[bytes], more: bool) -> Path:
        try:
            handle, name = tempfile.mkstemp(prefix="faultlens-")
            self._path = Path(name)
            with os.fdopen(handle, "wb") as file:
                file.writelines(chunks)
                while more:
                    chunks.clear()
                    while more and len(chunks) < _CHUNKS_IN_A_WRITE:
                        chunk, more = await _next_chunk(self._receive)
                        chunks.append(chunk)
                        self._size += len(chunk)
                        check_bytes(self._size)
                    await asyncio.to_thread(file.writelines, chunks)
        except OSError as error:
            raise no_room(error) from None
        return self._path

    async def __aexit__(self, *_: object) -> None:
        if self._path:
            _remove(self._path, self._size)


def _remove(path: Path, size: int) -> None:
    """A large file is removed in a thread, since freeing its pages takes long enough to be felt by other requests."""
    if size < 4 * _CHUNK:
        path.unlink()
    else:
        asyncio.get_running_loop().run_in_executor(None, path.unlink)


class _SpooledResponse(Response):
    """This response ends with its last byte. One that ends later can collide with the caller's next request."""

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


def as_json(answer: object) -> Response:
    return Response(msgspec.json.encode(answer), media_type=JSON)


def answer_format(request: Request) -> str:
    """Return the media type that the caller wants most of those on offer. It is JSON if the caller does not mind."""
    return _most_wanted(_headers(request).get(b"accept", b""))


@lru_cache(maxsize=64)
def _most_wanted(accept: bytes) -> str:
    wanted = []
    for entry in accept.decode("latin-1").lower().split(","):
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
