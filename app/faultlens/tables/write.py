"""Flat answers: CSV, Parquet and Arrow."""

import io
import re
from collections.abc import Callable, Iterable, Iterator

import polars as pl

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_is_formula = re.compile(_FORMULA).match
Writer = Callable[[Iterable[pl.DataFrame]], Iterator[bytes]]


def _csv(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    for number, frame in enumerate(frames):
        # A spreadsheet runs text that starts like a formula; the apostrophe keeps it text.
        texts = (
            column for column in frame.get_columns() if column.dtype == pl.String and column.null_count() < len(column)
        )
        if risky := [
            column.name for column in texts if len(column) > 100 or any(map(_is_formula, column.drop_nulls()))
        ]:
            frame = frame.with_columns(pl.col(risky).str.replace(_FORMULA, "'$1"))
        yield frame.write_csv(include_header=not number, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ").encode()


def _whole(write: Callable[..., object], **options: object) -> Writer:
    def written(frames: Iterable[pl.DataFrame]) -> Iterator[bytes]:
        write(pl.concat(frames), file := io.BytesIO(), **options)
        yield file.getvalue()

    return written


WRITERS: dict[str, Writer] = {
    "text/csv": _csv,
    "application/vnd.apache.parquet": _whole(pl.DataFrame.write_parquet),
    "application/x-parquet": _whole(pl.DataFrame.write_parquet),
    # The oldest layout, since many Arrow readers do not know string views.
    "application/vnd.apache.arrow.stream": _whole(pl.DataFrame.write_ipc_stream, compat_level=pl.CompatLevel.oldest()),
    "application/vnd.apache.arrow.file": _whole(pl.DataFrame.write_ipc, compat_level=pl.CompatLevel.oldest()),
}
