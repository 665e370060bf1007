"""Who may call. With a key, whoever has it; without one, only programs on this machine."""

import ipaddress
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import Scope

from faultlens.api.problems import problem
from faultlens.store.keys import digest_of

# They hold no plant data, and probes and the docs page cannot send a key.
_OPEN_PATHS = frozenset({"/", "/docs", "/openapi.json", "/health/live", "/health/ready"})
_OPEN_PREFIX = "/static/"
_PROXY_HEADERS = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-server "
    b"x-forwarded-prefix x-real-ip x-client-ip true-client-ip cf-connecting-ip".split()
)


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@lru_cache(maxsize=64)
def _names_this_machine(host: bytes) -> bool:
    with suppress(ValueError):
        return b"@" not in host and is_loopback(urlsplit("//" + host.decode()).hostname or "")
    return False


def _refuse_stranger(scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
    host = headers.get(b"host", b"localhost")
    if not _PROXY_HEADERS.isdisjoint(headers):
        cause = "The request came through a proxy"
    elif not _names_this_machine(host):
        cause = "The Host header names another machine"
    elif headers.get(b"origin", b"http://" + host) != b"http://" + host:
        cause = "The Origin header names another web site"
    elif scope["client"] and not is_loopback(scope["client"][0]):
        cause = "The request came from another machine"
    else:
        return None
    return problem(
        403, f"{cause}. Without a key, faultlens serves only this machine. Set FAULTLENS_API_KEY to open it."
    )


def _refuse_keyless(scope: Scope, headers: dict[bytes, bytes], digests: frozenset[str]) -> Response | None:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    offered = [key for key in (scheme.lower() == b"bearer" and token, headers.get(b"x-api-key")) if key]
    # Comparing hashes, the time taken says nothing about the key.
    for key in offered:
        if digest_of(key.strip()) in digests:
            return None
    if scope["path"] in _OPEN_PATHS or scope["path"].startswith(_OPEN_PREFIX):
        return None
    cause = "The key is wrong" if offered else "A key is needed"
    return problem(
        401,
        f"{cause}. Send it as Authorization: Bearer KEY, or as X-API-Key.",
        {"WWW-Authenticate": "Bearer"},
    )


def refusal(scope: Scope, digests: frozenset[str]) -> Response | None:
    headers = dict(scope["headers"])
    return _refuse_keyless(scope, headers, digests) if digests else _refuse_stranger(scope, headers)
