"""Who is calling, and what they may do. Without any key, only programs on this machine are served."""

import ipaddress
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, get_args
from urllib.parse import urlsplit

from starlette.responses import Response
from starlette.types import Scope

from faultlens.api.errors import problem
from faultlens.errors import quote
from faultlens.store.keys import ENVIRONMENT, FIRST_KEY, LOCAL, Key, Role, digest_of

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


def _admit_local(scope: Scope, headers: dict[bytes, bytes]) -> Caller | Response:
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
        return _LOCAL_PROGRAM
    return problem(
        403, f"{cause}. Without a key, faultlens serves only this machine. Set FAULTLENS_API_KEY to open it."
    )


def admit(scope: Scope, headers: dict[bytes, bytes], keyring: Keyring, needed: Role | None) -> Caller | Response | None:
    """The caller, or the refusal. None for an unknown caller where no role is `needed`."""
    if keyring is None:
        return _admit_local(scope, headers)
    if needed is None:
        return None
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    offered = [key for key in (scheme.lower() == b"bearer" and token, headers.get(b"x-api-key")) if key]
    # Comparing hashes, the time taken says nothing about the key.
    for key in offered:
        if caller := keyring.get(digest_of(key.strip())):
            if _RANKS[caller.role] >= _RANKS[needed]:
                return caller
            return problem(403, f"This needs the role {needed}, but the key {quote(caller.name)} has {caller.role}.")
    cause = "The key is wrong or revoked" if offered else "A key is needed"
    return problem(
        401, f"{cause}. Send it as Authorization: Bearer KEY, or as X-API-Key.", {"WWW-Authenticate": "Bearer"}
    )
