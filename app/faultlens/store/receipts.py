"""A receipt lets a repeated request get its first answer."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from faultlens.errors import ConflictError
from faultlens.store.database import find_keys
from faultlens.store.schema import receipts

_HASH_BYTES = 16  # 128 bits keep the index small and make a chance collision negligible.


class Claim(NamedTuple):
    """Holds the hashes of an `Idempotency-Key` or a row's id, and of what came with it."""

    key: bytes
    fingerprint: bytes


class Receipt(NamedTuple):
    key: bytes
    fingerprint: bytes
    content: bytes


def short_hash(*parts: bytes) -> bytes:
    """Hash the parts, each with its length, so that no two lists of parts run together the same way."""
    digest = hashlib.blake2b(digest_size=_HASH_BYTES)
    for part in parts:
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.digest()


def check_fingerprint(claim: Claim, first: bytes) -> None:
    if claim.fingerprint != first:
        raise ConflictError(
            "This Idempotency-Key was used before, with other rows or options. Nothing was stored. "
            "Give each request a key of its own, and repeat a key only to retry."
        )


def find(connection: sa.Connection, stream: int, keys: Sequence[bytes]) -> dict[bytes, Receipt]:
    return {
        row.key: Receipt(row.key, row.fingerprint, row.content) for row in find_keys(connection, receipts, stream, keys)
    }
