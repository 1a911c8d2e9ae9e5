"""Upstream gaps: the losses of the node itself, which every reader that could have matched the lost events shares.

The node records each one as a `feed:gap` event of its own. A peer's `feed:gap` is an ordinary event here: it is
about the events of a third node, which that peer would not have relayed.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import astuple

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import EventBatch, Filter, FilterKey, get_filter_key

GAP_KIND = "mesh"
GAP_TYPE = "feed:gap"
UPSTREAM = "upstream"


class Gap(Envelope, frozen=True, kw_only=True):
    """Marks where events may be missing. It has the fields of the `feed:gap` event that a node publishes."""

    reason: str  # `upstream`, `evicted`, `restarted`, `rejected`, `malformed`, or from AgentX `unknown`
    peer: str | None = None  # for `upstream`, the peer whose events the node missed


def get_gap_key(node: str) -> FilterKey:
    return GAP_KIND, GAP_TYPE, None, node


def get_gap_peer(event: Envelope) -> str:
    """Return the listed name of the peer that a `feed:gap` event is about, or "" if it has no `data`."""
    return str((event.data or {}).get("peer", ""))


def get_lost_nodes(event: Envelope) -> Sequence[str]:
    """Return the names under which the events that the node's `feed:gap` reports as lost were published."""
    return (event.data or {}).get("nodes") or [get_gap_peer(event)]


def may_include_node(event: Envelope, node: str) -> bool:
    """Return whether the loss that `event` reports may include events of `node`. AgentX's has no `data`."""
    return node != event.node and (not event.data or node in get_lost_nodes(event))


class UpstreamGaps(Struct, frozen=True):
    """The upstream gaps of the node named `node` that concern a reader with `event_filter`."""

    node: str
    event_filter: Filter

    def is_gap(self, event: Envelope) -> bool:
        return (
            event.type == GAP_TYPE
            and get_filter_key(event) == get_gap_key(self.node)
            and self.event_filter.may_match_lost(lambda node: may_include_node(event, node))
        )

    def may_match_key(self, filter_key: FilterKey) -> bool:
        """Return whether an event with `filter_key` may be a match or a gap. Use it for evicted events."""
        return self.event_filter.matches_key(filter_key) or (
            filter_key == get_gap_key(self.node) and self.event_filter.may_match_lost(self.node.__ne__)
        )

    def find_indexes(self, batch: EventBatch) -> list[int]:
        # Interned keys hash faster than they compare.
        if get_gap_key(self.node) not in set(batch.filter_keys):
            return []
        return [index for index, event in enumerate(batch.envelopes) if self.is_gap(event)]

    def select_events(self, batch: EventBatch) -> EventBatch:
        """Return the matches of `batch` together with its gaps, in order."""
        matches = batch.select_matching(self.event_filter)
        if matches is batch or not (indexes := self.find_indexes(batch)):
            return matches
        positions = {*matches.positions, *(batch.positions[index] for index in indexes)}
        return batch.select_by_mask([position in positions for position in batch.positions])

    def convert_events(self, events: Sequence[Envelope]) -> list[Envelope]:
        """Return `events` with a `Gap` in place of each gap's event."""
        return [
            Gap(*astuple(event), reason=UPSTREAM, peer=get_gap_peer(event) or None)
            if event.type == GAP_TYPE and self.is_gap(event)
            else event
            for event in events
        ]
