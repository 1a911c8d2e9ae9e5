"""What the history contains, in memory: each boot's range, what was evicted, and the uncommitted pages."""

from bisect import bisect_left
from itertools import pairwise
from operator import attrgetter

import msgspec
from msgspec import Struct, field

from feedmesh.actors.events.evictions import EvictionTracker
from feedmesh.actors.events.filters import Filter
from feedmesh.actors.feed import Cursor
from feedmesh.actors.history.pages import EncodedPage
from feedmesh.actors.runtime import Row
from feedmesh.actors.store.rows import decode_rows
from feedmesh.actors.store.store import Store

_BOOT_TIME_DIGITS = 8
_BOOT_RANDOM_DIGITS = 8
_PREDECESSOR_SEPARATOR = "-"


class BootRecord(Struct, frozen=True, array_like=True):
    """A row of `history_boots`."""

    boot: str
    node: str
    base_position: int
    started_at: str
    lost_after: str | None
    follows_unstored_boot: int


class EvictionSummary(Struct):
    """What retention has deleted of the node's own events, or of its peers'. This is a stored format."""

    position: int = 0  # no such event is stored up to this position
    max_at: str = ""
    tracker: EvictionTracker = field(default_factory=EvictionTracker)


def build_boot_id(time_ms: int, random_id: str) -> str:
    """Return a boot id that starts with the time, so that a boot that is not stored can still be ordered."""
    return f"{time_ms // 1000 % 16**_BOOT_TIME_DIGITS:08x}{random_id[-_BOOT_RANDOM_DIGITS:]}"


async def build_unstored_boot_id(store: Store, random_id: str) -> str:
    """Return the id of a boot with no history. It starts with the newest stored boot's, which orders it."""
    rows = await store.read("SELECT boot FROM history_boots ORDER BY number DESC LIMIT 1")
    return _PREDECESSOR_SEPARATOR.join([*(str(boot) for (boot,) in rows), random_id])


class Catalog:
    """The state that the writer, retention and the readers share. Dicts are keyed by `is_own`."""

    def __init__(self, node: str) -> None:
        self.node = node
        self.boots: list[BootRecord] = []  # oldest first; the last is the current boot
        self.boot_indexes: dict[str, int] = {}
        self.stored_position = 0  # of the newest committed event
        self.last_stored_at = ""  # of the newest page, when the catalog was loaded
        self.uncommitted_pages: list[EncodedPage] = []  # dispatched from memory, after `stored_position`
        self.stored_bytes = {True: 0, False: 0}
        self.evictions = {True: EvictionSummary(), False: EvictionSummary()}

    async def load(self, store: Store) -> None:
        # Events after an unreadable boot are attributed to the boot before it, whose cursors stay valid.
        self.set_boots(
            await store.read_items(
                "history_boots",
                lambda row: msgspec.convert(row, BootRecord),
                """SELECT boot, node, base_position, started_at, lost_after, follows_unstored_boot
                FROM history_boots ORDER BY number""",
            )
        )
        [(own_bytes, peer_bytes, oldest_position, newest_position, stored_at)] = await store.read(
            """SELECT total(own_bytes), total(peer_bytes),
            (SELECT base_position FROM history_pages ORDER BY page LIMIT 1), (SELECT max(page) FROM history_pages),
            (SELECT stored_at FROM history_pages ORDER BY page DESC LIMIT 1) FROM history_segments"""
        )
        self.stored_bytes = {True: int(own_bytes), False: int(peer_bytes)}
        self.last_stored_at = str(stored_at or "")
        rows = await store.read("SELECT is_own, summary FROM history_evictions")
        summaries = dict(decode_rows(rows, _decode_summary, "history_evictions", store.log))
        self.stored_position = max(
            newest_position or 0,
            self.boots[-1].base_position if self.boots else 0,
            *(summary.position for summary in summaries.values()),
        )
        self.evictions |= summaries
        for is_own in (bool(is_own) for is_own, _ in rows if bool(is_own) not in summaries):
            # The summary is unreadable, so any earlier event may have been evicted.
            self.evictions[is_own] = EvictionSummary(oldest_position or 0, self.last_stored_at)
            self.evictions[is_own].tracker.record_unknown_evictions(self.stored_position)

    def set_boots(self, boots: list[BootRecord]) -> None:
        self.boots = boots
        self.boot_indexes = {record.boot: index for index, record in enumerate(boots)}

    def get_cursor(self, position: int) -> Cursor:
        """Return the cursor that follows the event at `position`."""
        index = bisect_left(self.boots, position, key=attrgetter("base_position"))
        return Cursor(self.boots[max(0, index - 1)].boot, position)

    def get_evictions(self, event_filter: Filter) -> list[EvictionSummary]:
        """Return the summaries of the pages from which `event_filter` selects."""
        return [self.evictions[True]] if event_filter.node == self.node else list(self.evictions.values())

    def get_start_position(self, event_filter: Filter) -> int:
        """Return the position before the oldest stored event that `event_filter` can select."""
        return min(summary.position for summary in self.get_evictions(event_filter))

    def find_successor(self, boot: str) -> BootRecord | None:
        """Return the first stored boot after `boot`, or `None` if there is none or `boot` precedes them all.

        A reader with a cursor of `boot` must not get the events before the result.
        """
        boot = boot.partition(_PREDECESSOR_SEPARATOR)[0]
        if (index := self.boot_indexes.get(boot)) is not None:
            return next(iter(self.boots[index + 1 : index + 2]), None)
        if len(boot) != _BOOT_TIME_DIGITS + _BOOT_RANDOM_DIGITS:
            return None
        time_digits, successor = boot[:_BOOT_TIME_DIGITS], None
        # A restored backup or a failing disk explains the boot. If the clock went back, take the last of those.
        for previous, record in pairwise(self.boots):
            if record.lost_after is not None and previous.boot[:_BOOT_TIME_DIGITS] <= time_digits:
                successor = record
                if time_digits <= record.boot[:_BOOT_TIME_DIGITS]:
                    break
        return successor

    def find_boot_after_agentx(self, last_cursor: Cursor | None) -> BootRecord | None:
        """Return where a reader resumes that last read this node as AgentX, and had `last_cursor` before that.

        AgentX leaves no record of itself, unless the node ran once with no history before the downgrade.
        """
        successor = self.find_successor(last_cursor.boot) if last_cursor else None
        later_boots = self.boots[(self.boot_indexes[successor.boot] if successor else 0) + 1 :]
        return next((record for record in reversed(later_boots) if record.follows_unstored_boot), successor)


def _decode_summary(row: Row) -> tuple[bool, EvictionSummary]:
    return bool(row[0]), msgspec.msgpack.decode(row[1], type=EvictionSummary)
