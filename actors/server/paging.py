"""Paging for the routes that list tasks, runs and reminders."""

from collections.abc import Sequence
from dataclasses import dataclass

from feedmesh.actors.server.endpoint import HttpError, parse_positive_limit
from feedmesh.actors.store.pages import MAX_ROWID
from feedmesh.transport import Request

DEFAULT_PAGE_SIZE = 100
# An item can have 64 KiB of input, so a page takes at most 13 MB.
MAX_PAGE_SIZE = 200

PAGE_PARAMETERS = {
    "limit": f"Default {DEFAULT_PAGE_SIZE}, at most {MAX_PAGE_SIZE}.",
    "cursor": "The previous response's `next`.",
}


@dataclass(frozen=True, slots=True)
class PageRequest:
    """The `limit` and `cursor` of a request. A cursor is the sort key of the last item of a page."""

    limit: int
    cursor: str

    @property
    def before_rowid(self) -> int:
        """The cursor of a list that is read from a table."""
        if self.cursor and not (self.cursor.isascii() and self.cursor.isdecimal() and len(self.cursor) < 19):
            raise HttpError(
                400, f"`cursor` must be the `next` of a previous response, got {self.cursor!r:.60}"
            )
        return int(self.cursor or MAX_ROWID)

    def select_page[T](self, keyed_items: Sequence[tuple[object, T | None]]) -> tuple[list[T], str | None]:
        """Return up to `limit` of the items, omitting `None`, and the next cursor if there are more."""
        items = [item for _, item in keyed_items[: self.limit] if item is not None]
        return items, str(keyed_items[self.limit - 1][0]) if len(keyed_items) > self.limit else None


def parse_page_request(request: Request, max_limit: int = MAX_PAGE_SIZE) -> PageRequest:
    limit = min(parse_positive_limit(request) or DEFAULT_PAGE_SIZE, max_limit)
    return PageRequest(limit, request.query.get("cursor", ""))
