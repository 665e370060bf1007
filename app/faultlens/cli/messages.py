"""What the commands say on standard error: why they failed, and how far long work has come."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from faultlens.errors import FaultlensError
from faultlens.progress import progress

_QUIET_SECONDS = 1  # work that ends sooner needs no progress


@contextmanager
def explained(failure: str) -> Iterator[None]:
    from pydantic import ValidationError

    try:
        yield
    except BrokenPipeError:
        raise  # the reader has enough, as `head` has; Typer ends quietly
    except (OSError, FaultlensError, ValidationError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            cause = " ".join(f"FAULTLENS_{str(wrong['loc'][0]).upper()}: {wrong['msg']}." for wrong in error.errors())
        typer.echo(f"{failure}: {cause}", err=True)
        raise typer.Exit(1) from None


@contextmanager
def showing_progress() -> Iterator[None]:
    """Print a line for each step, with the time taken so far."""
    began, handler = time.monotonic(), logging.StreamHandler()

    def is_due(record: logging.LogRecord) -> bool:
        record.seconds = seconds = time.monotonic() - began
        return seconds >= _QUIET_SECONDS

    handler.addFilter(is_due)
    handler.setFormatter(logging.Formatter("%(seconds)5.0f s  %(message)s"))
    progress.setLevel(logging.INFO)
    progress.addHandler(handler)
    try:
        yield
    finally:
        progress.removeHandler(handler)
