"""These are the stated limits on a table. Each is checked before the work that it bounds."""

import numpy as np

from faultlens.errors import TooLargeError

MAX_BODY_BYTES = 768 * 2**20
MAX_ROWS = 5_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 50_000_000
MAX_NAME_LENGTH = 256
MAX_LEVELS = 1_000
MAX_LABELS = 1_000
MAX_RECIPES = 200

_COUNTING_BLOCK = 2**18  # Bytes are compared a block at a time, so that the temporary array stays small.


def check_bytes(size: int, what: str = "The body") -> None:
    if size > MAX_BODY_BYTES:
        raise TooLargeError(
            f"{what} is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB. Send fewer rows at a time."
        )


def check_shape(rows: int = 1, columns: int = 1, cells: int = 0) -> None:
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (max(cells, rows * columns), MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise TooLargeError(f"The table has more than the limit of {limit:,} {unit}. Send a smaller one.")


def count_of(character: str, text: bytes, start: int = 0, end: int | None = None) -> int:
    """Count a character as bytes.count does, but several times as fast on a large file."""
    codes = np.frombuffer(text, np.uint8)[start:end]
    starts = range(0, len(codes), _COUNTING_BLOCK)
    return sum(int(np.count_nonzero(codes[at : at + _COUNTING_BLOCK] == ord(character))) for at in starts)
