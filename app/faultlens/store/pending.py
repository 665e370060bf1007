"""Holds statements back until a commit, so that all its streams share one execution of each."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa


class Pending:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self._rows: dict[sa.Executable, list[dict[str, Any]]] = defaultdict(list)

    def add(self, statement: sa.Executable, values: dict[str, Any]) -> None:
        self._rows[statement].append(values)

    def flush(self) -> None:
        """Execute what is waiting. Call this before the transaction ends, and before reading what may be waiting."""
        while self._rows:
            self.connection.execute(*self._rows.popitem())
