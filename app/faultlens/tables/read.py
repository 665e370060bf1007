"""The one reader. The content decides the format, because callers' content types cannot be trusted."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import charset_normalizer
import numpy as np
import polars as pl

from faultlens.errors import BadInputError
from faultlens.progress import progress
from faultlens.tables.columnar import read_arrow_file, read_arrow_stream, read_parquet
from faultlens.tables.delimited import read_delimited
from faultlens.tables.frames import from_pandas, from_polars
from faultlens.tables.json_rows import from_document, read_json
from faultlens.tables.limits import check_bytes
from faultlens.tables.long import align
from faultlens.tables.options import ReadOptions
from faultlens.tables.table import Table
from faultlens.tables.workbook import read_workbook
from faultlens.tables.wrappers import GZIP, unwrap

_BINARY_READERS = {
    b"PK\x03\x04": read_workbook,
    b"PAR1\x15": read_parquet,
    b"ARROW1\0": read_arrow_file,
    b"\xff\xff\xff\xff": read_arrow_stream,
}
_BINARY = tuple(_BINARY_READERS)
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
# A CSV header may start with a bracket too, as in `[Tank 1] level`.
_JSON = re.compile(rb'\s*(\{\s*["\'}]|\[\s*([\[\]{"]|$|[-\d.]+\s*(,|\]\s*$)))')


def is_plain_text(body: bytes, content_type: str) -> bool:
    """Whether the body's size bounds the work of reading it."""
    return not body.startswith((GZIP, *_BINARY)) and content_type[:10].lower() != "multipart/"


def read_table(body: bytes, content_type: str, options: ReadOptions) -> Table:
    return _aligned(_read(unwrap(body, content_type), content_type, options), options)


def _read(body: bytes, content_type: str, options: ReadOptions) -> Table:
    if body.startswith(_BINARY):
        reader = next(reader for start, reader in _BINARY_READERS.items() if body.startswith(start))
        return reader(body, options)
    if not (body.startswith((b'{"', b'[{"')) and body.isascii()):
        body = _as_utf8(body, options.encoding)
    if _JSON.match(body) or ("json" in content_type and body[:100].lstrip().startswith((b"{", b"["))):
        return read_json(body, options)
    return read_delimited(body, options)


def _as_utf8(body: bytes, encoding: str | None) -> bytes:
    if encoding:
        try:
            return body.decode(encoding).removeprefix("\ufeff").encode()
        except ValueError as error:
            raise BadInputError(f"The body is not {encoding} text ({error}). Check `encoding`.") from None
    match = charset_normalizer.from_bytes(
        body, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise BadInputError(
            "The body is not xlsx, Parquet, Arrow, or text in UTF-8, UTF-16 or Windows-1252. "
            "Name another text encoding with encoding=NAME."
        )
    return body if match.encoding == "utf_8" and not match.bom else str(match).encode(errors="replace")


class _PandasFrame(Protocol):
    def reset_index(self) -> Any: ...


TableLike: TypeAlias = (
    str
    | os.PathLike[str]
    | bytes
    | pl.DataFrame
    | pl.LazyFrame
    | _PandasFrame
    | Sequence[Mapping[str, Any]]
    | Mapping[str, Any]
)


def read_file(path: str | os.PathLike[str]) -> bytes:
    check_bytes(Path(path).stat().st_size, "The file")
    return Path(path).read_bytes()


def _as_parsed(row: Any) -> Any:
    """Give a mapping the types that parsed JSON has. NumPy's arrays and pandas' NA cannot be compared as cells are."""
    if not isinstance(row, Mapping):
        return row
    absent = getattr(sys.modules.get("pandas"), "NA", None)
    return {
        name: None if cell is absent else cell.tolist() if isinstance(cell, np.ndarray) else cell
        for name, cell in row.items()
    }


def to_table(rows: TableLike | None, options: ReadOptions) -> Table:
    """Read what a Python caller gives: a path, a file's bytes, a frame, a list of dicts, or one dict."""
    if isinstance(rows, str | os.PathLike):
        progress.info("Reading %s", rows)
        rows = read_file(rows)
    if isinstance(rows, bytes):
        return read_table(rows, "", options)
    pandas = sys.modules.get("pandas")  # it is no dependency, but whoever has a frame has imported it
    if isinstance(rows, pl.DataFrame | pl.LazyFrame):
        table = from_polars(rows if isinstance(rows, pl.DataFrame) else rows.collect(), options)
    elif pandas and isinstance(rows, pandas.DataFrame):
        table = from_pandas(rows, options)
    elif isinstance(rows, Mapping):
        table = from_document(_as_parsed(rows), options)
    elif isinstance(rows, list | tuple):
        table = from_document(list(map(_as_parsed, rows)), options)
    else:
        raise BadInputError(
            f"The rows are of type {type(rows).__name__}. Give a path, a Polars or pandas frame, or a list of dicts."
        )
    return _aligned(table, options)


def _aligned(table: Table, options: ReadOptions) -> Table:
    return table if options.hold is None else align(table, options.hold)
