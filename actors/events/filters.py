"""Event filters, and batches of events to apply them to.

An event's *filter key* is its kind, type, agent and node. Thousands of events share a few keys, so a filter
is evaluated once per distinct key instead of once per event.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, compress
from operator import attrgetter
from typing import Self

from msgspec import Struct

from feedmesh.actors.events.envelope import Envelope

FilterKey = tuple[str, str, str | None, str]
get_filter_key: Callable[[Envelope], FilterKey] = attrgetter("kind", "type", "agent_id", "node")

Names = str | Iterable[str]  # a string is a comma-separated list

_NO_NAMES = frozenset[str]()  # shared, since each open stream has a filter


class Filter(Struct, frozen=True):
    """Criteria for selecting events. An empty or `None` field matches every event."""

    kinds: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()  # event types to exclude
    agent: str | None = None
    node: str | None = None
    root: str | None = None

    @classmethod
    def from_options(
        cls, kinds: Names, types: Names, skip: Names, agent: str | None, node: str | None, root: str | None
    ) -> Self:
        return cls(
            parse_names(kinds),
            parse_names(types),
            parse_names(skip),
            agent or None,
            node or None,
            root or None,
        )

    def matches_key(self, filter_key: FilterKey) -> bool:
        kind, type_, agent, node = filter_key
        return (
            (not self.kinds or kind in self.kinds)
            and (not self.types or type_ in self.types)
            and type_ not in self.skip
            and self.agent in (None, agent)
            and self.node in (None, node)
        )

    @property
    def kinds_or_types(self) -> frozenset[str]:
        """If not empty, the kind or the type of each match is one of these. An agent's subscriptions set it."""
        return frozenset()

    @property
    def has_content_condition(self) -> bool:
        return self.root is not None

    def matches_event(self, event: Envelope) -> bool:
        return self.root in (None, event.root_id) and self.matches_key(get_filter_key(event))

    def may_match_lost(self, may_include_node: Callable[[str], bool]) -> bool:
        """Return whether lost events could have matched. Only their possible publishers are known."""
        return self.node is None or may_include_node(self.node)


def parse_names(names: Names) -> frozenset[str]:
    parts = names.split(",") if isinstance(names, str) else names
    return frozenset(filter(None, map(str.strip, parts))) or _NO_NAMES


def list_filter_keys(envelopes: Iterable[Envelope]) -> list[FilterKey]:
    """Return each envelope's filter key. Equal keys are one tuple, so that the ring stores few of them."""
    interned_keys: dict[FilterKey, FilterKey] = {}
    filter_keys = []
    key: FilterKey = "", "", None, ""
    kind, type_, agent, node = key
    for event in envelopes:
        # Neighbors often share a key, and comparing its fields is cheaper than hashing them.
        if event.type != type_ or event.kind != kind or event.agent_id != agent or event.node != node:
            kind, type_, agent, node = key = event.kind, event.type, event.agent_id, event.node
            key = interned_keys.setdefault(key, key)
        filter_keys.append(key)
    return filter_keys


class EventBatch(Struct, frozen=True):
    """Events in bus order, stored as three parallel sequences."""

    envelopes: Sequence[Envelope] = ()
    positions: Sequence[int] = ()  # sequence numbers in bus order, starting from 1 at each boot
    filter_keys: Sequence[FilterKey] = ()

    @classmethod
    def from_envelopes(cls, envelopes: Sequence[Envelope], first_position: int = 0) -> Self:
        positions = list(range(first_position, first_position + len(envelopes)))
        return cls(envelopes, positions, list_filter_keys(envelopes))

    @classmethod
    def concatenate(cls, batches: Sequence[EventBatch]) -> Self:
        return cls(
            list(chain.from_iterable(batch.envelopes for batch in batches)),
            list(chain.from_iterable(batch.positions for batch in batches)),
            list(chain.from_iterable(batch.filter_keys for batch in batches)),
        )

    def __len__(self) -> int:
        return len(self.envelopes)

    def __getitem__(self, index_slice: slice) -> EventBatch:
        return EventBatch(
            self.envelopes[index_slice], self.positions[index_slice], self.filter_keys[index_slice]
        )

    def select_matching(self, event_filter: Filter) -> EventBatch:
        batch = self.select_by_key(event_filter.matches_key)
        if not event_filter.has_content_condition:
            return batch
        if root := event_filter.root:  # a fast path
            return batch.select_by_mask([envelope.root_id == root for envelope in batch.envelopes])
        return batch.select_by_mask(list(map(event_filter.matches_event, batch.envelopes)))

    def select_by_key(self, predicate: Callable[[FilterKey], bool]) -> EventBatch:
        distinct_keys = set(self.filter_keys)
        accepted_keys = set(filter(predicate, distinct_keys))
        if len(accepted_keys) == len(distinct_keys):
            return self
        return (
            self.select_by_mask(list(map(accepted_keys.__contains__, self.filter_keys)))
            if accepted_keys
            else EventBatch()
        )

    def select_by_mask(self, mask: Sequence[bool]) -> EventBatch:
        return EventBatch(
            list(compress(self.envelopes, mask)),
            list(compress(self.positions, mask)),
            list(compress(self.filter_keys, mask)),
        )
