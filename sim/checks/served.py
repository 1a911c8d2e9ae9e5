"""What the checkers of pulls, pages and streams share: the events that the serving process retained."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import msgspec

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.checks.content import find_changed_fields
from feedmesh.sim.checks.gaps import MAX_EXACT_TYPES
from feedmesh.sim.checks.results import describe_event
from feedmesh.sim.checks.subscriptions import Subscriptions, matches_subscription
from feedmesh.sim.trace.views import Boot, BusEntry, Call, TraceView
from feedmesh.sim.trace.views.machines import get_index, get_time
from feedmesh.sim.trace.views.selection import is_own_gap, may_have_lost


class EventSelector(Protocol):
    """The filter of a call."""

    is_local: bool

    def matches_event(self, event: Envelope) -> bool: ...

    def may_match_evicted(self, event: Envelope) -> bool: ...

    def may_match_lost(self, gap: Envelope) -> bool: ...


class SubscriptionSelector:
    """The events that the subscriptions of `agent` on the node `node_name` select."""

    is_local = False

    def __init__(self, subscriptions: Subscriptions, agent: str, node_name: str) -> None:
        self._subscriptions = subscriptions
        self._agent = agent
        self._node_name = node_name

    def matches_event(self, event: Envelope, *, ignore_summary: bool = False) -> bool:
        is_own = event.agent_id == self._agent and event.node == self._node_name
        return any(
            matches_subscription(subscription, event, ignore_summary=ignore_summary)
            and (not is_own or self._agent in subscription.agents)
            for subscription in self._subscriptions
        )

    def may_match_evicted(self, event: Envelope) -> bool:
        return self.matches_event(event, ignore_summary=True)

    def may_match_lost(self, gap: Envelope) -> bool:
        return any(may_have_lost(gap, subscription.nodes or ["*"]) for subscription in self._subscriptions)


class WrongResponseError(Exception):
    """A response violates the guarantee that is being checked. `entry` is the event concerned."""

    def __init__(self, message: str, entry: BusEntry | None = None) -> None:
        super().__init__(message)
        self.entry = entry


class HiddenGapError(WrongResponseError):
    """A response omits a gap for the node's `feed:gap`. Only `gap-reaches-readers` reports it."""


class CursorRange(NamedTuple):
    """Bounds on the bus index that a cursor stands for. No match that is still due lies between them."""

    boot: Boot
    low: int
    high: int
    reported_index: int = 0  # the reader has received a gap for each `feed:gap` below this bus index


class ServedBus:
    """Verifies the events and gaps that one process serves against its bus. Raises `WrongResponseError`."""

    def __init__(self, view: TraceView, boot: Boot) -> None:
        self.boot = boot
        self.machine = view.machines[boot.node]
        self.tolerance_s = view.tolerance_s

    @cached_property
    def _entries_by_id(self) -> dict[str, list[BusEntry]]:
        """The events that the process may serve. One that was lost from a history can arrive again."""
        entries_by_id = defaultdict(list)
        for entry in self.machine.bus[self.first_index : self.machine.get_end_index(self.boot)]:
            if entry.boot.has_history == self.boot.has_history:
                entries_by_id[entry.event.id].append(entry)
        return entries_by_id

    @property
    def first_index(self) -> int:
        return 0 if self.boot.has_history else self.boot.first_index

    def find_entry(self, event_id: str, min_index: int = 0) -> BusEntry | None:
        """Return the copy of an event that a reader at `min_index` would get next, or else its last copy."""
        if not (copies := self._entries_by_id.get(event_id)):
            return None
        is_stored = self.machine.is_stored
        stored = (it for it in copies[:-1] if it.index >= min_index and is_stored(it, self.boot, it.t))
        return next(stored, copies[-1])

    def count_entries_before(self, t: float) -> int:
        """Return the bus index below which every event was visible to readers before `t`."""
        return bisect_left(self.machine.bus, t - self.tolerance_s, key=get_time)

    def get_retained_from_index(self, selector: EventSelector, t: float) -> int:
        """Return the bus index from which every reader must get every match. Only some get expired ones."""
        t += self.tolerance_s
        index = self.machine.get_retained_from_index(self.boot, t, shared=not selector.is_local)
        return max(index, self.machine.get_unexpired_from_index(t)) if self.boot.has_history else index

    def get_ring_start_index(self, selector: EventSelector, t: float) -> int:
        return self.machine.get_ring_start_index(
            self.boot, t + self.tolerance_s, shared=not selector.is_local
        )

    def get_start_range(self, selector: EventSelector, t: float) -> CursorRange:
        """Return the position of the cursor `start`."""
        first_boot = self.machine.boots[0] if self.boot.has_history else self.boot
        return CursorRange(first_boot, self.first_index, self.get_retained_from_index(selector, t))

    def advance_to_event(
        self, selector: EventSelector, position: CursorRange, entry: BusEntry
    ) -> CursorRange:
        """Verify that a reader at `position` may get `entry` next, and return its new position."""
        self.verify_none_skipped(selector, position.high, entry.index)
        self.verify_gaps_reported(selector, max(position.high, position.reported_index), entry.index + 1)
        end = entry.index + 1
        return CursorRange(entry.boot, end, max(position.high, end), position.reported_index)

    def advance_over_gap(
        self, selector: EventSelector, position: CursorRange, t: float, *, needs_cause: bool = True
    ) -> CursorRange:
        """Verify that a restart or an eviction explains a gap at `position`, and return the new position."""
        next_boot = self.machine.find_next_break(position.boot.number, self.boot)
        if needs_cause and not next_boot:
            self.verify_gap_cause(selector, position.low, t)
        return position._replace(
            # With a history, an eviction may explain the gap as well, so the break stays ahead of the cursor.
            boot=position.boot if self.may_have_expired(position.low, t) else next_boot or position.boot,
            low=max(position.low, self.first_index),
            high=max(position.high, self.get_retained_from_index(selector, t)),
        )

    def may_have_expired(self, index: int, t: float) -> bool:
        return self.boot.has_history and index < self.machine.get_unexpired_from_index(t + self.tolerance_s)

    def advance_over_upstream_gap(
        self, selector: EventSelector, position: CursorRange, t: float
    ) -> CursorRange:
        """Verify that a `feed:gap` explains an upstream gap at `position`, and return the new position."""
        if not self.has_upstream_gap(selector, position.low, t):
            raise WrongResponseError("reports an upstream gap, although the node lost no possible match")
        entry = self._find_upstream_gap(selector, max(position.high, position.reported_index))
        is_published = entry and entry.t <= t + self.tolerance_s
        return position._replace(reported_index=entry.index + 1) if entry and is_published else position

    def verify_gaps_reported(self, selector: EventSelector, start: int, end: int) -> None:
        """Verify that no `feed:gap` between the bus indexes `start` and `end` concerns `selector`."""
        for entry in self.iter_upstream_gaps(selector, start, end) if self._gap_entries else ():
            if entry.boot.name == self.boot.name:  # Otherwise it is a peer's, whose name the node has taken.
                raise HiddenGapError(f"reports no gap for {describe_event(entry)}", entry)

    def verify_event(self, fields: Mapping[str, Any], selector: EventSelector, min_index: int) -> BusEntry:
        """Like `find_event`, and verify that the served envelope `fields` is unchanged."""
        entry = self.find_event(fields.get("id", ""), selector, min_index)
        if (original := msgspec.to_builtins(entry.event)) != fields:
            changed = find_changed_fields(original, fields)
            raise WrongResponseError(f"has {describe_event(entry)} with a different {changed}", entry)
        return entry

    def find_event(self, event_id: str, selector: EventSelector, min_index: int) -> BusEntry:
        """Return the bus entry of a served event, which must match and must not be before `min_index`."""
        entry = self.find_entry(event_id, min_index)
        if entry is None:
            raise WrongResponseError(f"has the event {event_id}, which is not on its bus")
        if not selector.matches_event(entry.event):
            raise WrongResponseError(f"has {describe_event(entry)}, which does not match its filter", entry)
        if entry.index < min_index:
            raise WrongResponseError(f"repeats {describe_event(entry)}, or has it out of order", entry)
        return entry

    def verify_none_skipped(self, selector: EventSelector, start: int, end: int) -> None:
        for entry in self._iter_matches(selector.matches_event, start, end):
            raise WrongResponseError(f"omits {describe_event(entry)}, and no gap accounts for it", entry)

    def has_upstream_gap(self, selector: EventSelector, start: int, t: float) -> bool:
        """Return whether the node had reported by `t`, from the bus index `start`, a loss of possible matches."""
        entry = self._find_upstream_gap(selector, start)
        return entry is not None and entry.t <= t + self.tolerance_s

    def _find_upstream_gap(self, selector: EventSelector, start: int) -> BusEntry | None:
        return next(self.iter_upstream_gaps(selector, start, len(self.machine.bus)), None)

    def iter_upstream_gaps(self, selector: EventSelector, start: int, end: int) -> Iterator[BusEntry]:
        """Yield each `feed:gap` between the bus indexes `start` and `end` that concerns `selector`."""
        entries = self._gap_entries
        indexes = range(*(bisect_left(entries, index, key=get_index) for index in (start, end)))
        return (entries[it] for it in indexes if selector.may_match_lost(entries[it].event))

    @cached_property
    def _gap_entries(self) -> list[BusEntry]:
        return [entry for entry in self.machine.bus if is_own_gap(entry.event, self.boot.name)]

    def verify_gap_cause(self, selector: EventSelector, start: int, t: float) -> None:
        """Verify that a match at or after the bus index `start` may have been evicted by `t`."""
        end = self.get_retained_from_index(selector, t)
        # An evicted `feed:gap` counts too, and the node does not keep which peer it was about.
        if not selector.is_local and any(start <= entry.index < end for entry in self._gap_entries):
            return
        if not any(self._iter_matches(selector.may_match_evicted, start, end)) and self._has_exact_evictions:
            raise WrongResponseError("reports a gap, although no matching event was evicted")

    @cached_property
    def _has_exact_evictions(self) -> bool:
        events = (copies[0].event for copies in self._entries_by_id.values())
        return (
            len({(event.kind, event.type, event.agent_id, event.node) for event in events}) <= MAX_EXACT_TYPES
        )

    def _iter_matches(
        self, predicate: Callable[[Envelope], bool], start: int, end: int
    ) -> Iterator[BusEntry]:
        bus = self.machine.bus
        return (bus[index] for index in range(start, end) if predicate(bus[index].event))


class ServedBuses(dict[Boot, ServedBus]):
    """Creates the `ServedBus` of each process on first use."""

    def __init__(self, view: TraceView) -> None:
        self._view = view

    def __missing__(self, boot: Boot) -> ServedBus:
        self[boot] = served = ServedBus(self._view, boot)
        return served


def is_checkable(call: Call) -> bool:
    """Return whether `call` must follow feedmesh's rules, and the whole bus of its server is in the trace.

    A port claims those rules with a response header. The trace does not show what a port's history retains.
    """
    boot = call.server
    if not (boot and boot.booted.judged and boot.booted.witnessed):
        return False
    return boot.version == "feedmesh" or (
        bool(call.get_response_header("x-feedmesh-feed")) and not boot.booted.settings.events.history
    )
