"""Creates, lists and revokes named API keys. Only their hashes are stored."""

import hashlib
import secrets
from typing import Literal, NamedTuple

import sqlalchemy as sa

from faultlens.errors import ConflictError, NotFoundError, quote
from faultlens.names import check_name
from faultlens.store import audit
from faultlens.store.database import Database, lock
from faultlens.store.schema import api_keys

_KEY_BYTES = 32  # A key has 256 random bits, too many to guess.

Role = Literal["read", "operate", "admin"]
FIRST_KEY = "first-start"
# The audit list's names for those who have no stored key.
ENVIRONMENT, LOCAL, COMMAND = "environment", "local", "command-line"


class Key(NamedTuple):
    name: str
    digest: str
    role: Role
    revoked: bool


def digest_of(key: bytes) -> str:
    """Hash a key for storage. Keys are long and random, so a fast hash is enough."""
    return hashlib.sha256(key).hexdigest()


def stored_keys(database: Database) -> list[Key]:
    with database.transaction() as connection:
        return list(map(Key._make, connection.execute(sa.select(api_keys).order_by(api_keys.c.name))))


def _add(connection: sa.Connection, name: str, role: Role) -> str:
    key = f"fl_{secrets.token_urlsafe(_KEY_BYTES)}"
    connection.execute(api_keys.insert().values(name=name, digest=digest_of(key.encode()), role=role))
    audit.record(connection, COMMAND, "key.create", name, role=role)
    return key


def create_key(database: Database, name: str, role: Role) -> str:
    check_name(name)
    with database.transaction(writes=True) as connection:
        lock(connection, "keys")
        # A revoked key keeps its name, so that a name in the audit list means one key.
        used = connection.scalar(sa.select(api_keys.c.name).where(api_keys.c.name == name))
        if used or name in (FIRST_KEY, ENVIRONMENT, LOCAL, COMMAND):
            raise ConflictError(f"The name {quote(name)} is taken, and names are never reused. Choose another.")
        return _add(connection, name, role)


def create_first_key(database: Database) -> str | None:
    """Create and return an admin key, unless there has been a key before."""
    with database.transaction(writes=True) as connection:
        lock(connection, "keys")
        return None if connection.scalar(sa.select(api_keys.c.name).limit(1)) else _add(connection, FIRST_KEY, "admin")


def revoke_key(database: Database, name: str) -> None:
    check_name(name)
    with database.transaction(writes=True) as connection:
        if not connection.execute(api_keys.update().where(api_keys.c.name == name).values(revoked=True)).rowcount:
            raise NotFoundError(f"There is no key {quote(name)}. `faultlens keys list` shows the names.")
        audit.record(connection, COMMAND, "key.revoke", name)
