"""A key says who is calling and what they may do. Without any key, only programs on this machine are served."""

import ipaddress
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeVar, get_args
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.types import Scope

from faultlens.errors import quote
from faultlens.store.keys import ENVIRONMENT, FIRST_KEY, LOCAL, Key, Role, digest_of

_Endpoint = TypeVar("_Endpoint")
_ROLE_ATTRIBUTE = "faultlens_role"
_RANKS = {role: rank for rank, role in enumerate(get_args(Role))}
_PROXY_HEADERS = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-server "
    b"x-forwarded-prefix x-real-ip x-client-ip true-client-ip cf-connecting-ip".split()
)


class Caller(NamedTuple):
    name: str
    role: Role


Keyring = Mapping[str, Caller] | None  # by digest; None if the service has never had a key
_LOCAL_PROGRAM = Caller(LOCAL, "admin")


def needs(role: Role | None) -> Callable[[_Endpoint], _Endpoint]:
    """State the weakest role that may call an endpoint or a mounted application. With None, no key is needed.

    This is a mark and not a dependency, so that the middleware can refuse a caller before FastAPI reads a body,
    and can guard mounts and plain Starlette routes, which have no dependencies.
    """

    def mark(endpoint: _Endpoint) -> _Endpoint:
        setattr(endpoint, _ROLE_ATTRIBUTE, role)
        return endpoint

    return mark


def role_of(endpoint: object) -> Role | None:
    """Return the role that an endpoint needs. One that states no role needs admin."""
    role: Role | None = getattr(endpoint, _ROLE_ATTRIBUTE, "admin")
    return role


def keyring_of(stored: Sequence[Key], from_environment: str | None) -> Keyring:
    """A key from the environment takes the place of the one made at first start."""
    callers = {key.digest: Caller(key.name, key.role) for key in stored if not key.revoked}
    if from_environment is None:
        return callers if stored else None
    callers = {digest: caller for digest, caller in callers.items() if caller.name != FIRST_KEY}
    return callers | {digest_of(from_environment.encode()): Caller(ENVIRONMENT, "admin")}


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


def _local_caller(scope: Scope, headers: dict[bytes, bytes]) -> Caller:
    host, client = headers.get(b"host", b"localhost"), (scope.get("client") or ("localhost",))[0]
    # Starlette's TestClient calls from inside this process, under names that no socket gives its peer.
    is_in_process = client == "testclient"
    if not _PROXY_HEADERS.isdisjoint(headers):
        cause = "The request came through a proxy"
    elif not (_names_this_machine(host) or (is_in_process and host == b"testserver")):
        cause = "The Host header names another machine"
    elif b"origin" in headers and headers[b"origin"] != b"http://" + host:
        cause = "The Origin header names another web site"
    elif not (is_loopback(client) or is_in_process):
        cause = "The request came from another machine"
    else:
        return _LOCAL_PROGRAM
    raise HTTPException(
        403, f"{cause}. Without a key, faultlens serves only this machine. Set FAULTLENS_API_KEY to open it."
    )


def authorize(scope: Scope, headers: dict[bytes, bytes], keyring: Keyring, needed: Role | None) -> Caller | None:
    """Return the caller, or raise a 401 or a 403. Where no role is `needed`, the caller may stay unknown."""
    if keyring is None:
        return _local_caller(scope, headers)
    if needed is None:
        return None
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    cause = "A key is needed"
    for key in (scheme.lower() == b"bearer" and token, headers.get(b"x-api-key")):
        if not key:
            continue
        # Hashes are compared, so the time taken says nothing about the key.
        if caller := keyring.get(digest_of(key.strip())):
            if _RANKS[caller.role] >= _RANKS[needed]:
                return caller
            raise HTTPException(
                403, f"This needs the role {needed}, but the key {quote(caller.name)} has {caller.role}."
            )
        cause = "The key is wrong or revoked"
    raise HTTPException(
        401, f"{cause}. Send it as Authorization: Bearer KEY, or as X-API-Key.", {"WWW-Authenticate": "Bearer"}
    )
