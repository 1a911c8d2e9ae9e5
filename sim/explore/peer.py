"""The model of a peer: a log of everything that it published, and its responses to a follower.

A feedmesh peer serves its stream with the core's `resolve_cursor` and `seek_cursor`, so those are checked too.
"""

from collections.abc import Iterator
from enum import StrEnum, auto
from functools import cache
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from feedmesh.actors import feed
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.history.catalog import BootRecord, Catalog

PEER_NAME = "b"

# The simulated time between two boots. It exceeds every uptime, as it does in reality.
_BOOT_INTERVAL_S = 1000.0


class PeerKind(StrEnum):
    FEEDMESH = "feedmesh"  # stores only its current boot
    HISTORY = "feedmesh-history"  # stores earlier boots too
    AGENTX = "agentx"
    OLD = "agentx-old"  # has no feed until it is upgraded to AgentX, and then to feedmesh


class Entry(StrEnum):
    """One entry of a peer's log."""

    MATCHING = auto()
    SKIPPED = auto()  # the peer's own event, of a type that the follower excludes
    FOREIGN = auto()  # another node's event, in an AgentX ring
    RELAYED = auto()  # another node's event, which the peer sends in spite of `origin=local`
    MALFORMED = auto()  # a matching event that cannot be decoded
    RESTART = auto()  # a restart after which the peer cannot prove that it lost nothing
    CLEAN_RESTART = auto()


_SENT_ENTRIES = (Entry.MATCHING, Entry.RELAYED, Entry.MALFORMED)
_RESTART_ENTRIES = (Entry.RESTART, Entry.CLEAN_RESTART)


class Peer(Struct, frozen=True, cache_hash=True, gc=False):
    """Events are identified by their index in `log`, which spans all boots."""

    kind: PeerKind
    next_kinds: tuple[PeerKind, ...] = ()  # what its next restarts turn it into
    log: tuple[Entry, ...] = ()
    boot_index: int = 0  # where the current boot starts
    stored_index: int = 0  # where the oldest stored boot starts
    retained_index: int = 0  # earlier events were evicted, or lost in a restart
    unstored_indexes: frozenset[int] = frozenset()  # the last events of boots that did not store them
    uptime_s: float = 100.0
    downgrade: tuple[int, int] | None = None  # where its AgentX boot starts, and `retained_index` before that

    def is_retained(self, index: int) -> bool:
        is_event = self.log[index] not in _RESTART_ENTRIES
        return is_event and index >= self.retained_index and index not in self.unstored_indexes

    def list_retained_indexes(self) -> list[int]:
        return [index for index in range(self.retained_index, len(self.log)) if self.is_retained(index)]

    def append_entry(self, entry: Entry) -> Peer:
        return replace(self, log=(*self.log, entry))

    def find_evictable_index(self) -> int | None:
        """Any ring size is possible, but an AgentX ring evicts only to make room, so it never becomes empty."""
        retained = self.list_retained_indexes()
        return retained[0] if len(retained) > (self.kind is PeerKind.AGENTX) else None

    def iter_restarts(self) -> Iterator[tuple[str, Peer]]:
        """Yield each way in which the peer can restart, with its description."""
        start = len(self.log) + 1
        restarted = replace(self.append_entry(Entry.RESTART), boot_index=start)
        emptied = replace(restarted, stored_index=start, retained_index=start)
        if self.next_kinds:
            kind = self.next_kinds[0]
            if self.kind is PeerKind.HISTORY:
                emptied = replace(emptied, downgrade=(start, self.retained_index))
            elif self.downgrade:
                agentx_index, retained_index = self.downgrade
                unstored = frozenset(range(agentx_index, start))
                emptied = replace(
                    restarted, stored_index=0, retained_index=retained_index, unstored_indexes=unstored
                )
            yield f"the peer restarts as {kind}", replace(emptied, kind=kind, next_kinds=self.next_kinds[1:])
            return
        if self.kind is PeerKind.AGENTX:
            for comparison, factor in ("longer", 1.25), ("shorter", 0.5):
                description = f"the peer restarts, and next reports a {comparison} uptime"
                yield description, replace(emptied, uptime_s=self.uptime_s * factor)
        else:
            yield "the peer restarts with no stored events", emptied
        if self.kind is PeerKind.HISTORY:
            clean = replace(self.append_entry(Entry.CLEAN_RESTART), boot_index=start)
            yield "the peer restarts with its history", clean
            last = [index for index in self.list_retained_indexes()[-1:] if index >= self.boot_index]
            incomplete = replace(restarted, unstored_indexes=self.unstored_indexes.union(last))
            yield "the peer restarts with a history that lacks the end of its last boot", incomplete

    def get_event(self, index: int) -> Envelope:
        if self.log[index] is Entry.FOREIGN:
            # A restarted peer receives other nodes' events again, so their ids repeat in each boot.
            start = max(start for start in self.list_boot_indexes() if start <= index)
            return _build_event(f"x{self.log[start:index].count(Entry.FOREIGN)}", "c", index)
        return _build_event(f"e{index}", "c" if self.log[index] is Entry.RELAYED else PEER_NAME, index)

    def list_boot_indexes(self) -> list[int]:
        return [0, *(index + 1 for index, entry in enumerate(self.log) if entry in _RESTART_ENTRIES)]


class Stream(Struct, frozen=True, cache_hash=True, gc=False):
    """The server's side of an open stream."""

    peer_kind: PeerKind
    boot_index: int
    cursor: feed.Cursor | None = None  # feedmesh only
    next_index: int = 0  # AgentX only
    is_opening_sent: bool = False


# Each frame that the follower can read next, with the stream's state after it.
PendingFrames = list[tuple[feed.FeedFrame, Stream]]


def open_stream(peer: Peer, request: feed.OpenStream) -> tuple[feed.StreamResult, Stream | None]:
    stream = Stream(peer.kind, peer.boot_index)
    if peer.kind is PeerKind.OLD:
        return feed.StreamOpened(feed.StreamKind.NO_FEED), stream
    if peer.kind is PeerKind.AGENTX:
        return feed.StreamOpened(feed.StreamKind.AGENTX), replace(stream, next_index=len(peer.log))
    boots = list(_find_stored_boots(peer).values())
    if request.after:
        catalog = Catalog(PEER_NAME)
        catalog.set_boots([BootRecord(stored.boot, PEER_NAME, 0, "", None, False) for stored in boots])
        if record := catalog.find_boot_after_agentx(feed.parse_cursor(request.after)):
            boots = boots[catalog.boot_indexes[record.boot] :]
    try:
        resolved = feed.resolve_cursor(request.cursor, boots)
    except ValueError:
        return feed.StreamRefused(400, "HTTP 400"), None
    return feed.StreamOpened(feed.StreamKind.RESUMABLE), replace(stream, cursor=resolved)


def list_pending_frames(peer: Peer, stream: Stream) -> PendingFrames:
    """A frame is created when it is read. Receiving it earlier is equivalent to a delay on the network."""
    opened = replace(stream, is_opening_sent=True)
    opening: feed.FeedFrame = feed.OpeningFrame(PEER_NAME, str(stream.cursor) if stream.cursor else None)
    if stream.peer_kind is PeerKind.AGENTX:
        frames = list(_iter_live_frames(peer, opened))
    elif stream.boot_index != peer.boot_index:
        return []
    elif stream.cursor:
        frames = list(_iter_resumed_frames(peer, opened, stream.cursor))
    else:
        opening, frames = feed.OtherFrame("status"), []
    return frames if stream.is_opening_sent else [(opening, opened), *frames]


def get_recent_page(peer: Peer, request: feed.SendRequest) -> feed.RecentPage:
    """Respond to `GET /events/recent`. A feedmesh peer gets one only if it was upgraded during a catch-up."""
    indexes = peer.list_retained_indexes()
    ids = [peer.get_event(index).id for index in indexes]
    if request.since in ids:
        indexes = indexes[ids.index(request.since) + 1 :]
    is_probe = request.kind is feed.RequestKind.PROBE
    indexes = indexes[-1:] if is_probe else [i for i in indexes if peer.log[i] in _SENT_ENTRIES]
    frames = tuple(_build_frame(peer, index) for index in indexes)
    has_gap = request.since is not None and request.since not in ids
    return feed.RecentPage(frames, has_gap, is_resumable=peer.kind is not PeerKind.AGENTX)


def get_uptime(peer: Peer) -> feed.Uptime:
    """Time advances only at a restart, which keeps the number of states finite."""
    time_s = _BOOT_INTERVAL_S * len(peer.list_boot_indexes())
    return feed.Uptime(peer.uptime_s, feed.ClockReading(time_s, time_s), feed.ClockReading(time_s, time_s))


def _iter_live_frames(peer: Peer, stream: Stream) -> Iterator[tuple[feed.FeedFrame, Stream]]:
    """The socket buffers these frames during the catch-up, so they outlast an eviction or a restart."""
    for index in range(stream.next_index, len(peer.log)):
        if peer.log[index] in _RESTART_ENTRIES:
            return
        if peer.log[index] in _SENT_ENTRIES:
            yield _build_frame(peer, index), replace(stream, next_index=index + 1)


def _iter_resumed_frames(
    peer: Peer, stream: Stream, cursor: feed.Cursor
) -> Iterator[tuple[feed.FeedFrame, Stream]]:
    boots = _find_stored_boots(peer)
    starts = {stored.boot: start for start, stored in boots.items()}

    def has_evicted_match(cursor: feed.Cursor) -> bool:
        start = starts[cursor.boot]
        evicted = peer.log[start + cursor.position : start + boots[start].evicted_position]
        return any(entry in _SENT_ENTRIES for entry in evicted)

    for _ in boots:  # one page for each boot at most
        cursor, gaps = feed.seek_cursor(cursor, list(boots.values()), has_evicted_match)
        for reason, gap_cursor in gaps:
            stream = replace(stream, cursor=gap_cursor)
            yield feed.GapFrame(reason, str(gap_cursor)), stream
        start = starts[cursor.boot]
        for position in range(
            max(cursor.position, boots[start].evicted_position), boots[start].last_position
        ):
            if peer.log[start + position] in _SENT_ENTRIES:
                stream = replace(stream, cursor=feed.Cursor(cursor.boot, position + 1))
                yield _build_frame(peer, start + position, str(stream.cursor)), stream
        cursor = feed.Cursor(cursor.boot, max(cursor.position, boots[start].last_position))
    if cursor != stream.cursor:
        yield feed.HeartbeatFrame(str(cursor)), replace(stream, cursor=cursor)


def _find_stored_boots(peer: Peer) -> dict[int, feed.StoredBoot]:
    """Return the stored boots, by the index at which each one starts."""
    boots = {}
    for number, (start, next_start) in enumerate(pairwise([*peer.list_boot_indexes(), len(peer.log) + 1])):
        if start >= peer.stored_index and not (peer.downgrade and start == peer.downgrade[0]):
            end = next_start - 1
            last_position = sum(index not in peer.unstored_indexes for index in range(start, end))
            evicted_position = min(max(peer.retained_index - start, 0), last_position)
            is_complete = peer.log[end:next_start] != (Entry.RESTART,)
            boots[start] = feed.StoredBoot(f"boot{number}", evicted_position, last_position, is_complete)
    return boots


def _build_frame(peer: Peer, index: int, cursor: str | None = None) -> feed.FeedFrame:
    event = peer.get_event(index)
    if peer.log[index] is Entry.MALFORMED:
        return feed.GapFrame(feed.GapReason.MALFORMED, cursor, event.id)
    return feed.EventsFrame((event,), cursor)


@cache
def _build_event(event_id: str, node: str, index: int) -> Envelope:
    at = f"2000-01-01T00:00:00.{index:03}Z"
    return Envelope(event_id, event_id, node, "test", "test", at, f"event {event_id}", data={"index": index})
