"""Recognising rows and requests that a stream has had before."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, json

from faultlens.errors import ConflictError, quote
from faultlens.monitoring.ledger import Ledger
from faultlens.monitoring.records import Row
from faultlens.names import key
from faultlens.store.receipts import Claim, Receipt, short_hash
from faultlens.tables.cells import as_text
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


class Sorted(NamedTuple):
    new: list[Row]
    claims: dict[int, Claim]  # by place, for rows that have an id
    known: dict[bytes, Receipt]


@lru_cache(maxsize=64)
def _sorted_names(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted((key(name), name) for name in names)


def _comparable(cell: object) -> object:
    """5, 5.0 and "5.0" are one value, so a retry may come in another format, or meet another version."""
    if type(cell) is float:
        return cell + 0.0
    text = as_text(cell)
    try:
        number = float(text or "")
    except ValueError:
        return text
    return number + 0.0 if abs(number) < 2**53 or not (text or "").lstrip("-").isdigit() else text


def fingerprint(row: Row) -> bytes:
    cells = row.cells
    values = ((name, _comparable(cells[own])) for name, own in _sorted_names(tuple(cells)))
    return short_hash(json.encode([pair for pair in values if pair[1] is not None and pair[1] == pair[1]]))


def request_claim(request_key: str, rows: Sequence[Row]) -> Claim:
    return Claim(short_hash(b"request", request_key.encode()), short_hash(*map(fingerprint, rows)))


def sort_out(ledger: Ledger, rows: list[Row], table: Table) -> Sorted:
    """Raises ConflictError for an id that comes with other values than before."""
    # An id that only repeats the subgroup's name does not tell its rows apart.
    identified = rows if any(row.id != row.subgroup for row in rows) else ()
    claims = {row.place: Claim(short_hash(row.id.encode()), fingerprint(row)) for row in identified if row.id}
    known = ledger.receipts([claim.key for claim in claims.values()])
    new, first_places = [], dict[bytes, int]()
    for row in rows:
        if (claim := claims.get(row.place)) is None:
            new.append(row)
            continue
        first = first_places.setdefault(claim.key, row.place)
        if claim.fingerprint != (known.get(claim.key) or claims[first]).fingerprint:
            where = (
                "is already in the stream" if claim.key in known else f"is also that of {table.place(first).lower()}"
            )
            raise ConflictError(
                f"{table.place(row.place)}: the id {quote(row.id)} {where}, with other values. Nothing was stored. "
                "Give each measurement an id of its own."
            )
        if first == row.place and claim.key not in known:
            new.append(row)
    return Sorted(new, claims, known)
