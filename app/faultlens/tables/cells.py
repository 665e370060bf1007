"""Says what a single cell holds: a blank, a missing value or a text."""

from datetime import date, datetime

# Spreadsheet errors, database nulls, and the states that historians write where a number belongs.
MISSING_MARKERS = frozenset(
    """|-|--|---|–|—|?|.|na|n/a|n.a.|nan|-nan|null|none|nil|<na>|\\n|missing|#n/a|#na|#nv|#value!|#div/0!|#num!
    |#ref!|#name?|#null!|#wert!|bad|bad input|bad data|bad total|i/o timeout|no data|no result|no sample
    |comm fail|calc failed|scan off|scan timeout|shutdown|intf shut|pt created|not connect|not connected
    |configure|out of serv|arc off-line|unit down""".replace("\n    ", "").split("|")
)


class CellError(Exception):
    """A cell cannot be read. The table catches this and adds where the cell stands."""

    def __init__(self, row: int, complaint: str) -> None:
        self.row = row
        self.complaint = complaint


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_missing(text: str) -> bool:
    return text.strip().casefold() in MISSING_MARKERS


def as_text(cell: object) -> str | None:
    """Spell a cell as an id or a label, the same way from every format. Return None if it is empty."""
    if isinstance(cell, str):
        return cell.strip() or None
    if cell is None or cell != cell:
        return None
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18:
        return str(int(cell))
    if isinstance(cell, datetime | date):
        return cell.isoformat()
    return str(cell)
