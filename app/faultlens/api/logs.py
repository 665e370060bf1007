"""The log: one JSON object a line on standard error, each with the id of its request."""

import logging
import os
import re
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from random import getrandbits

from msgspec import Struct
from msgspec.json import Encoder
from starlette.types import Scope

_WAITING_LINES = 50_000  # beyond this, the oldest are dropped
_WHOLE_WRITE = 4096  # what a pipe takes without mixing it with another worker's
_is_request_id = re.compile(rb"[\w.:=/+-]{1,128}").fullmatch
_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
_log, _encode = logging.getLogger("faultlens"), Encoder().encode


class Line(Struct, omit_defaults=True, gc=False):
    time: datetime
    level: str
    message: str
    request_id: str | None = None
    method: str | None = None
    path: str | None = None
    status: int | None = None
    milliseconds: float | None = None
    key: str | None = None
    client: str | None = None
    exception: str | None = None


_lines: deque[Line] = deque(maxlen=_WAITING_LINES)
_writing = threading.Lock()


def begin_request(offered: bytes | None) -> str:
    """The caller's own X-Request-ID, or a new one."""
    request_id = offered.decode() if offered and _is_request_id(offered) else f"{getrandbits(64):016x}"
    _request_id.set(request_id)
    return request_id


def log_request(scope: Scope, status: int, seconds: float, key: str | None) -> None:
    """Past `logging`, whose record costs a tenth of a verdict. The query is left out, as it may hold plant data."""
    if _log.isEnabledFor(logging.INFO):
        request = (
            scope["method"],
            scope["path"][:300],
            status,
            round(seconds * 1000, 2),
            key,
            (scope["client"] or (None,))[0],
        )
        _lines.append(Line(datetime.now(UTC), "info", "request", _request_id.get(), *request))


def _write_waiting() -> None:
    with _writing, suppress(OSError):
        chunk = b""
        for _ in range(len(_lines)):
            line = _encode(_lines.popleft()) + b"\n"
            if len(chunk) + len(line) > _WHOLE_WRITE:
                os.write(sys.stderr.fileno(), chunk)
                chunk = b""
            chunk += line
        if chunk:
            os.write(sys.stderr.fileno(), chunk)


class JsonLines(logging.Handler):
    """A thread does the writing, so that a full disk or an unread pipe never stops the service."""

    def __init__(self) -> None:
        super().__init__()
        threading.Thread(target=self._keep_writing, daemon=True).start()

    def _keep_writing(self) -> None:
        while True:
            time.sleep(0.05)
            _write_waiting()

    def emit(self, record: logging.LogRecord) -> None:
        # Java's HttpClient offers HTTP/2 with every request, and uvicorn would log two lines for each.
        if str(record.msg).startswith(("Unsupported upgrade", "No supported WebSocket")):
            return
        trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
        message, trace = (text.encode(errors="replace").decode() for text in (record.getMessage(), trace))
        _lines.append(
            Line(datetime.now(UTC), record.levelname.lower(), message, _request_id.get(), exception=trace or None)
        )

    def flush(self) -> None:
        deadline = time.monotonic() + 1
        while (_lines or _writing.locked()) and time.monotonic() < deadline:
            time.sleep(0.01)


def configuration(level: str) -> dict[str, object]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"json": {"()": f"{__name__}.JsonLines"}},
        "root": {"handlers": ["json"], "level": "WARNING"},
        "loggers": {name: {"level": level.upper()} for name in ("faultlens", "uvicorn.error")},
    }
