"""Rows kept with a version."""

from typing import Self

import numpy as np
import polars as pl
from msgspec import Struct

from faultlens.arrays import Floats, require, side_by_side
from faultlens.names import key
from faultlens.tables.cells import as_text
from faultlens.tables.options import ReadOptions
from faultlens.tables.table import FrameTable, Source, Table

Texts = tuple[str | None, ...]


class NamedRows(Struct, frozen=True):
    names: tuple[str, ...]
    values: Floats  # (rows, names)
    texts: dict[str, Texts]

    def __post_init__(self) -> None:
        require(self.values.dtype == np.float64 and self.values.shape[1:] == (len(self.names),), "stored rows")
        require(not np.isinf(self.values).any(), "stored rows")
        require(all(len(texts) == len(self.values) for texts in self.texts.values()), "stored rows")

    @classmethod
    def of(cls, numbers: dict[str, Floats], texts: dict[str, Texts] | None = None) -> Self:
        return cls(tuple(numbers), side_by_side(list(numbers.values())), texts or {})

    def columns(self) -> dict[str, Floats]:
        return dict(zip(self.names, self.values.T, strict=True))

    def pick(self, names: tuple[str, ...]) -> Floats:
        """The named numeric columns; NaN for one that is not here."""
        exact = {name: place for place, name in enumerate(self.names)}
        alike = {key(name): place for name, place in exact.items()}
        places = np.array([exact.get(name, alike.get(key(name), -1)) for name in names])
        picked = self.values.take(places, axis=1)
        picked[:, places < 0] = np.nan
        return picked

    def text(self, name: str | None) -> Texts | None:
        """The named column as text, if it is here."""
        for own, texts in self.texts.items():
            if name and key(own) == key(name):
                return texts
        return (
            tuple(map(as_text, self.pick((name,))[:, 0].tolist()))
            if name and key(name) in map(key, self.names)
            else None
        )

    def take(self, rows: list[int]) -> "NamedRows":
        texts = {name: tuple(column[row] for row in rows) for name, column in self.texts.items()}
        return NamedRows(self.names, self.values[rows], texts)

    def table(self, options: ReadOptions) -> Table:
        texts = {name: pl.Series(column, dtype=pl.String) for name, column in self.texts.items()}
        frame = pl.DataFrame(self.columns() | texts)
        return FrameTable(tuple(frame.columns), frame, Source(options))
