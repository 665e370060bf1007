"""API keys, stored hashed."""

import hashlib
import secrets

import sqlalchemy as sa

from faultlens.store.database import Database
from faultlens.store.schema import api_keys

FIRST_KEY = "first-start"


def digest_of(key: bytes) -> str:
    """Keys are long and random, so a fast hash is enough."""
    return hashlib.sha256(key).hexdigest()


def stored_digests(database: Database) -> frozenset[str]:
    with database.transaction() as connection:
        return frozenset(connection.scalars(sa.select(api_keys.c.digest)))


def create_first_key(database: Database) -> str | None:
    """A new key, unless there is one already."""
    with database.transaction(writes=True) as connection:
        if connection.scalar(sa.select(api_keys.c.name).limit(1)):
            return None
        key = secrets.token_urlsafe(32)
        connection.execute(api_keys.insert().values(name=FIRST_KEY, digest=digest_of(key.encode())))
    return key
