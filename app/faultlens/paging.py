"""Lists are read a page at a time, and each page gives the cursor of the next."""

from collections.abc import Callable
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct
from pydantic import Field

from faultlens.options import Options

_Item = TypeVar("_Item")


class PageOptions(Options):
    limit: int = Field(100, ge=1, le=1000, description="The most items on a page.")
    cursor: str | None = Field(None, pattern=r"^[\w.-]{1,100}$", description="The `next` of the page before.")


class NumberedPageOptions(PageOptions):
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,18}$", description="The `next` of the page before.")

    @property
    def number(self) -> int | None:
        return None if self.cursor is None else int(self.cursor)


class Page(Struct, Generic[_Item]):
    items: list[_Item]
    next: Annotated[str | None, Meta(description="The cursor of the next page; null on the last.")]


def page_of(items: list[_Item], limit: int, cursor_of: Callable[[_Item], object]) -> Page[_Item]:
    """Make a page of `items`, which holds one more than `limit` if there is another page."""
    return Page(items[:limit], str(cursor_of(items[limit - 1])) if len(items) > limit else None)
