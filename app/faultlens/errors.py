"""The one exception tree. Each message names the cause and how to mend the call."""

from collections.abc import Iterable

from msgspec import Struct


class FaultlensError(Exception):
    """A failure that the caller can understand and act on."""


class BadInputError(FaultlensError):
    """The table, the file or an option cannot be used as it is."""


class TooLargeError(FaultlensError):
    """The input is past a stated limit."""


class ForbiddenError(FaultlensError):
    """The caller's role does not allow it."""


class NotFoundError(FaultlensError):
    """The named thing does not exist."""


class ConflictError(FaultlensError):
    """The request no longer fits what is stored."""


class UnavailableError(FaultlensError):
    """The service could not do the work just now."""


class Notice(Struct, frozen=True):
    """Something worth knowing that did not stop the work."""

    code: str
    detail: str


def quote(text: object) -> str:
    """Show a user's text in a message: short, on one line, and plainly delimited."""
    shown = str(text)
    return repr(shown if len(shown) <= 80 else shown[:77] + "...")


def quote_all(texts: Iterable[object], most: int = 10) -> str:
    items = list(texts)
    shown = ", ".join(map(quote, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
