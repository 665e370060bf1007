"""Recognising rows and requests that a stream has had before, whichever version scored them."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct, json

from faultlens.errors import ConflictError, quote
from faultlens.model.report import Roles
from faultlens.names import key
from faultlens.store.receipts import Claim, Receipt, short_hash
from faultlens.streams.ledger import Ledger
from faultlens.streams.options import WriteOptions
from faultlens.tables.cells import as_text, is_missing
from faultlens.tables.table import Table


class RowAnswer(Struct, array_like=True, gc=False):
    """The verdicts that a row got: its own, or for subgroups all those of its write."""

    version: int
    start: int
    end: int


class RequestAnswer(Struct, array_like=True):
    model: str
    version: int
    verdicts: list[tuple[int, int]]  # the row in the request, and the sequence


class Repeats(NamedTuple):
    """Which of a request's rows are new, each given by its place there."""

    new: list[int]
    repeated: list[int]
    ids: list[str | None]
    claims: dict[int, Claim]  # of the rows that have an id
    known: dict[bytes, Receipt]


def _comparable(cell: object) -> object:
    """5, 5.0 and "5,0" are one value, as are two spellings of a time, so a retry may come in another format."""
    if type(cell) is float:
        return cell + 0.0 if cell == cell else None
    if (text := as_text(cell)) is None or is_missing(text):
        return None
    with suppress(ValueError):
        if abs(number := float(text.replace(",", "."))) < 2**53 or not text.lstrip("-").isdigit():
            return number + 0.0
    with suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    return text


def _fingerprints(table: Table) -> list[bytes]:
    names, positions = zip(*sorted(zip(map(key, table.names), range(len(table.names)), strict=True)), strict=True)
    rows = zip(*(map(_comparable, table.cells(position)) for position in positions), strict=True)
    return [
        short_hash(json.encode([pair for pair in zip(names, row, strict=True) if pair[1] is not None])) for row in rows
    ]


def request_claim(request_key: str, table: Table | None, options: WriteOptions) -> Claim:
    asked = json.encode([options.close, options.id, options.time, options.run, options.subgroup, options.timezone])
    return Claim(
        short_hash(b"request", request_key.encode()), short_hash(asked, *(_fingerprints(table) if table else ()))
    )


def find_repeats(ledger: Ledger, table: Table | None, roles: Roles, options: WriteOptions) -> Repeats:
    """Raises ConflictError for an id that comes with other values than before."""
    column = table and table.optional(options.id, roles.id)
    # An id column that also marks the subgroups does not tell their rows apart.
    if not (table and column) or key(column) == key(options.subgroup or roles.subgroup or ""):
        return Repeats(list(range(table.height if table else 0)), [], [], {}, {})
    ids, prints = table.texts(column), _fingerprints(table)
    claims = {place: Claim(short_hash(text.encode()), prints[place]) for place, text in enumerate(ids) if text}
    found = Repeats([], [], ids, claims, ledger.receipts([claim.key for claim in claims.values()]))
    first_places: dict[bytes, int] = {}
    for place in range(table.height):
        if (claim := claims.get(place)) is None:
            found.new.append(place)
            continue
        first, receipt = first_places.setdefault(claim.key, place), found.known.get(claim.key)
        if claim.fingerprint != (receipt or claims[first]).fingerprint:
            where = "is already in the stream" if receipt else f"is also that of {table.place(first).lower()}"
            raise ConflictError(
                f"{table.place(place)}: the id {quote(ids[place])} {where}, with other values. Nothing was stored. "
                "Give each measurement an id of its own."
            )
        (found.repeated if receipt or first != place else found.new).append(place)
    return found
