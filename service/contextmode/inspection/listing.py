"""What the lists share: searching by a part of a name, paging, and cutting long text."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from sqlalchemy import ColumnElement, true

from contextmode.memory.validation import Checked, Id, PageSize

SHOWN_CHARS = 4000

Listed = TypeVar("Listed")
Cursor = TypeVar("Cursor")


class Page(Checked):
    limit: PageSize


class NamePage(Page):
    search: Id | None
    whole: bool
    after: Id | None

    def matches(self, name: ColumnElement[str]) -> ColumnElement[bool]:
        if self.search is None:
            return true()
        return name == self.search if self.whole else name.icontains(self.search, autoescape=True)


def paged(
    found: Sequence[Listed], limit: int, cursor: Callable[[Listed], Cursor]
) -> tuple[list[Listed], Cursor | None]:
    """`found` was asked for one more than `limit`, which tells whether a page follows."""
    return list(found[:limit]), cursor(found[limit - 1]) if len(found) > limit else None
