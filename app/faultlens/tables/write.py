"""Flat answers: CSV, Parquet and Arrow."""

import io
from collections.abc import Callable

import polars as pl


def _write_csv(frame: pl.DataFrame, file: io.BytesIO) -> None:
    # A spreadsheet runs text that starts like a formula; the apostrophe keeps it text.
    as_text = pl.selectors.string().str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1")
    frame.with_columns(as_text).write_csv(file, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ")


WRITERS: dict[str, Callable[[pl.DataFrame, io.BytesIO], object]] = {
    "text/csv": _write_csv,
    "application/vnd.apache.parquet": pl.DataFrame.write_parquet,
    "application/x-parquet": pl.DataFrame.write_parquet,
    # The oldest layout, since many Arrow readers do not know string views.
    "application/vnd.apache.arrow.stream": lambda frame, file: frame.write_ipc_stream(
        file, compat_level=pl.CompatLevel.oldest()
    ),
    "application/vnd.apache.arrow.file": lambda frame, file: frame.write_ipc(
        file, compat_level=pl.CompatLevel.oldest()
    ),
}


def write_table(frame: pl.DataFrame, media_type: str) -> bytes:
    file = io.BytesIO()
    WRITERS[media_type](frame, file)
    return file.getvalue()
