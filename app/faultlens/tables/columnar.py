"""Reads Parquet and Arrow files."""

import io
from collections.abc import Callable

import polars as pl

from faultlens.errors import BadInputError
from faultlens.tables.frames import from_polars
from faultlens.tables.limits import check_shape
from faultlens.tables.options import ReadOptions
from faultlens.tables.table import Table


def _read(scan: Callable[[], pl.LazyFrame | pl.DataFrame], name: str, options: ReadOptions) -> Table:
    try:
        if isinstance(frame := scan(), pl.LazyFrame):
            check_shape(frame.select(pl.len()).collect().item(), len(frame.collect_schema()))
            frame = frame.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise BadInputError(f"The {name} file is damaged or cut short ({cause}). Write it again.") from None
    return from_polars(frame, options)


def read_parquet(body: bytes, options: ReadOptions) -> Table:
    return _read(lambda: pl.scan_parquet(io.BytesIO(body)), "Parquet", options)


def read_arrow_file(body: bytes, options: ReadOptions) -> Table:
    return _read(lambda: pl.scan_ipc(io.BytesIO(body)), "Arrow", options)


def read_arrow_stream(body: bytes, options: ReadOptions) -> Table:
    return _read(lambda: pl.read_ipc_stream(body), "Arrow", options)
