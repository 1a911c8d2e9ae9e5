"""One node following another, reconstructed from their connections and their two buses."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import groupby, takewhile
from typing import Literal, NamedTuple
from urllib.parse import unquote_plus

from feedmesh.actors.settings.types import MeshSettings
from feedmesh.sim.trace.event_data import find_peer_name
from feedmesh.sim.trace.records import Opened
from feedmesh.sim.trace.views import intervals
from feedmesh.sim.trace.views.calls import Call
from feedmesh.sim.trace.views.intervals import Interval
from feedmesh.sim.trace.views.machines import VERSIONS_WITHOUT_FEED, Boot, BusEntry, Machine
from feedmesh.sim.trace.views.storage import COMMITS_PER_SAVE, CURSOR_SAVE_WINDOW_S
from feedmesh.sim.trace.views.trace_view import TraceView

_SKIP_PARAMETER_PATTERN = re.compile(r"(?:^|&)skip=([^&]*)")


@dataclass(eq=False)
class Attempt:
    """One connection to a peer's event stream, with the catch-up requests that an AgentX peer requires."""

    stream: Call
    boot: Boot  # the follower's
    skipped_types: frozenset[str]
    reads: list[Call] = field(default_factory=list)

    @property
    def t(self) -> float:
        return self.stream.opened.t

    @property
    def record(self) -> Opened:
        return self.catch_up_call.opened

    @property
    def end(self) -> float:
        return min(self.stream.closed.t if self.stream.closed else math.inf, self.boot.end)

    @property
    def stream_kind(self) -> Literal["feed", "legacy"] | None:
        """The kind of stream according to the response headers that the follower received."""
        if self.stream.status != 200 or not self.stream.response_received:
            return None
        if self.stream.get_response_header("x-agentx-feed"):
            return "feed"
        return "legacy" if "event-stream" in self.stream.get_response_header("content-type") else None

    @cached_property
    def received_data(self) -> bytes:
        return b"".join(chunk.data for call in (self.stream, *self.reads) for chunk in call.delivered_chunks)

    @property
    def catch_up_call(self) -> Call:
        """The call that requested the missed events."""
        return next((read for read in self.reads if "origin=local" in read.opened.query), self.stream)

    @property
    def caught_up_time(self) -> float:
        """When the follower had the first frame and every catch-up response; infinity if it never did."""
        first_frame_time = self.stream.find_first_frame_time() if self.stream_kind == "feed" else None
        if first_frame_time is None or not all(read.is_complete() for read in self.reads):
            return math.inf
        return max([first_frame_time, *(read.delivered_chunks[-1].t for read in self.reads)])

    def is_established(self, tolerance_s: float) -> bool:
        """Return whether the stream stayed open after `caught_up_time`, so the follower accepted it."""
        return self.caught_up_time + tolerance_s < self.end


class Contact(NamedTuple):
    """The first time that one process of the follower reached the peer's feed."""

    t: float  # when the peer responded
    attempt: Attempt
    first_arrival: BusEntry | None  # of that process

    @property
    def boot(self) -> Boot:
        return self.attempt.boot


@dataclass(eq=False)
class Feed:
    """The attempts, arrivals and status events of one follower for one peer.

    It covers all boots in which the follower ran `version`, because those share the saved cursor.
    """

    view: TraceView
    follower: Machine
    version: str
    peer: Machine
    attempts: list[Attempt] = field(default_factory=list)
    arrivals: list[BusEntry] = field(default_factory=list)  # the peer's events, on the follower's bus
    status_events: list[BusEntry] = field(default_factory=list)  # `feed:down`, `feed:up` and `feed:gap`
    # The first arrival of each of the peer's events, by `position`, across all versions of the follower.
    received: dict[int, BusEntry] = field(default_factory=dict)

    @cached_property
    def boots(self) -> list[Boot]:
        return [boot for boot in self.follower.boots if boot.version == self.version]

    @cached_property
    def gaps(self) -> list[BusEntry]:
        return [status_event for status_event in self.status_events if status_event.event.type == "feed:gap"]

    def find_attempt_for(self, entry: BusEntry) -> Attempt | None:
        """Return the attempt that caused `entry`: as a rule, the last that its boot started before the dispatch.

        While an arrival or a gap is being committed, the follower can start further attempts: at the same
        instant, or later if a disk fault delays the commit.
        """
        count = bisect_right(self.attempts, entry.index, key=lambda attempt: attempt.stream.caller_bus_length)
        if not count or self.attempts[count - 1].boot is not entry.boot:
            return None
        t = self.follower.get_earliest_publish_time(entry) if self.follower.storage.disk_faults else entry.t
        if t < entry.t or self.attempts[count - 1].t >= t:
            recent = takewhile(
                lambda it: it.boot is entry.boot and it.end >= t, self.attempts[count - 1 :: -1]
            )
            return next((it for it in recent if self._may_have_caused(it, entry)), self.attempts[count - 1])
        return self.attempts[count - 1]

    def _may_have_caused(self, attempt: Attempt, entry: BusEntry) -> bool:
        if self.view.published.get(entry.event.id) is not entry:
            return entry.event.id.encode() in attempt.received_data
        if entry.event.type != "feed:gap":
            return True
        response = attempt.stream.response_received
        return response is not None and response.t <= self.view.get_latest_publish_time(entry)

    @cached_property
    def contacts(self) -> list[Contact]:
        """For each boot, the first attempt that delivered an event or was established, if there is one."""
        first_arrivals = {entry.boot: entry for entry in reversed(self.arrivals)}
        delivering_attempts = {self.find_attempt_for(entry) for entry in first_arrivals.values()}
        contacts: list[Contact] = []
        for attempt in self.attempts:
            if contacts and contacts[-1].boot is attempt.boot:
                continue
            response_sent = attempt.catch_up_call.response_sent
            if response_sent and (
                attempt in delivering_attempts or attempt.is_established(self.view.tolerance_s)
            ):
                contacts.append(Contact(response_sent.t, attempt, first_arrivals.get(attempt.boot)))
        return contacts

    @property
    def first_contact_time(self) -> float:
        return self.contacts[0].t if self.contacts else math.inf

    def get_followed_intervals(self, boot: Boot) -> list[Interval]:
        """Return the intervals in which the settings of `boot` enabled following the peer."""
        result = []
        for is_followed, group in groupby(
            boot.get_settings_intervals(), lambda period: self._is_followed(period[1].mesh)
        ):
            times = [interval for interval, _ in group]
            if is_followed:
                result.append((times[0][0], min(times[-1][1], self.view.end)))
        return result

    def _is_followed(self, mesh: MeshSettings) -> bool:
        return mesh.enabled and mesh.feed.enabled and any(peer.name == self.peer.node for peer in mesh.peers)

    # An event matches the filter unless the connection whose cursor passes it skips its type. When
    # `skipTypes` changes, that may be the old or the new connection. `matching_entries` is therefore a lower
    # bound, and `may_match_filter` an upper bound.

    @cached_property
    def matching_entries(self) -> list[BusEntry]:
        """The peer's events that no connection can have skipped."""
        skipped_until = {type_: attempt.end for attempt in self.attempts for type_ in attempt.skipped_types}
        if self.attempts:
            skipped_until.update(dict.fromkeys(self.attempts[-1].skipped_types, math.inf))
        tolerance_s = self.view.tolerance_s
        return [
            own_entry
            for own_entry in self.peer.own_entries
            if own_entry.t - tolerance_s > skipped_until.get(own_entry.event.type, -math.inf)
        ]

    def may_match_filter(self, own_entry: BusEntry) -> bool:
        """Return whether some connection may have requested the peer's event `own_entry`."""
        since = own_entry.t - self.view.tolerance_s
        return any(
            own_entry.event.type not in skip and since <= end
            for skip, end in self._end_times_by_skipped_types.items()
        )

    @cached_property
    def _end_times_by_skipped_types(self) -> dict[frozenset[str], float]:
        return {attempt.skipped_types: attempt.end for attempt in self.attempts}

    @cached_property
    def lost_entries(self) -> list[BusEntry]:
        """The members of `matching_entries` that the follower never received."""
        return [own_entry for own_entry in self.matching_entries if own_entry.position not in self.received]

    @cached_property
    def fault_intervals(self) -> list[Interval]:
        """The intervals with a link fault, peer downtime, a pause, a wrong token or a node name conflict."""
        faults = self.view.faults.get((self.follower.node, self.peer.node), [])
        return intervals.merge_intervals(
            [
                *faults,
                *self.peer.get_downtime_intervals(),
                # A node commits its boot record before it listens.
                *(it for boot in self.peer.boots for it in _find_commit_intervals(self.peer, boot.booted.t)),
                *self.peer.storage.pauses,
                *self.follower.storage.pauses,
                *self._find_wrong_token_intervals(faults),
                *self._find_name_conflict_intervals(),
            ]
        )

    @cached_property
    def first_save_intervals(self) -> list[Interval]:
        """The intervals in which a follower with no cursor yet may have been waiting for its disk.

        It saves once before its first request to the peer, and once when the peer has responded.
        """
        result: list[Interval] = []
        for boot in self.boots if self.follower.storage.disk_faults else ():
            if any(
                entry.boot.number < boot.number and entry.t < self.follower.get_unsaved_from(entry.boot, boot)
                for entry in self.arrivals
            ):
                continue
            start_times = [start for start, _ in self.get_followed_intervals(boot)]
            result += (
                (t, fault.end + CURSOR_SAVE_WINDOW_S)
                for t in start_times
                for fault in self.follower.storage.find_disk_faults(t, t + CURSOR_SAVE_WINDOW_S)
                if fault.is_failing
            )
            start_times += (
                min(contact.attempt.caught_up_time, boot.end)
                for contact in self.contacts
                if contact.boot is boot
            )
            result += (interval for t in start_times for interval in _find_commit_intervals(self.follower, t))
        return result

    @cached_property
    def unavailable_intervals(self) -> list[Interval]:
        """The `fault_intervals`, the `first_save_intervals`, and those with no feed or with a blocked history."""
        without_feed = (
            (boot.booted.t, boot.end) for boot in self.peer.boots if boot.version in VERSIONS_WITHOUT_FEED
        )
        blocked = (*self.follower.get_blocked_intervals(), *self.peer.get_blocked_intervals())
        return intervals.merge_intervals(
            [*self.fault_intervals, *self.first_save_intervals, *without_feed, *blocked]
        )

    def _find_wrong_token_intervals(self, faults: list[Interval]) -> Iterator[Interval]:
        """Yield an interval from each 401 or 403 outside `faults` to the next settings change on either node."""
        for call in (call for attempt in self.attempts for call in (attempt.stream, *attempt.reads)):
            if call.status in (401, 403) and call.handled and not call.handled.token:
                t = call.handled.t
                if not intervals.has_overlap(faults, call.opened.t, t):
                    yield (
                        call.opened.t,
                        self._settings_change_times[bisect_right(self._settings_change_times, t)],
                    )

    @cached_property
    def _settings_change_times(self) -> list[float]:
        boots = (*self.follower.boots, *self.peer.boots)
        return sorted([math.inf, *(period.t for boot in boots for period in boot.periods)])

    def _find_name_conflict_intervals(self) -> Iterator[Interval]:
        """Yield the peer's boots that use another machine's node name. A follower rejects such a peer."""
        for boot in self.peer.boots:
            if self.view.machine_counts_by_name[boot.name] > 1:
                yield boot.booted.t, boot.end

    @cached_property
    def old_peer_intervals(self) -> list[Interval]:
        """The intervals in which the follower classified the peer as old (without a feed).

        Each lasts from a legacy response until a feed is established or the follower's process exits.
        """
        result: list[Interval] = []
        for attempt in self.attempts:
            is_open = bool(result) and result[-1][1] > attempt.t
            if attempt.stream_kind == "legacy" and attempt.stream.response_received and not is_open:
                result.append((attempt.stream.response_received.t, attempt.boot.end))
            elif (
                is_open and attempt.stream.response_received and attempt.is_established(self.view.tolerance_s)
            ):
                result[-1] = (result[-1][0], attempt.stream.response_received.t)
        return result


def _find_commit_intervals(machine: Machine, t: float) -> list[Interval]:
    """Return the interval for which a slow disk can delay a save that starts at `t`, if there is one."""
    return [
        (t, min(fault.end, t + COMMITS_PER_SAVE * fault.latency_s))
        for fault in machine.storage.find_disk_faults(t, t)
        if fault.latency_s
    ]


@lru_cache(maxsize=64)
def _parse_skipped_types(parameter: str) -> frozenset[str]:
    """Parse the `skip` query parameter. Cached, because nearly all attempts have the same value."""
    return frozenset(unquote_plus(parameter).split(",")) - {""}


def build_feeds(view: TraceView) -> list[Feed]:
    """Return a `Feed` for each pair of nodes in which one follows the other or has received its events."""
    feeds: dict[tuple[str, str, str], Feed] = {}
    received: dict[tuple[str, str], dict[int, BusEntry]] = defaultdict(dict)

    def get_or_create_feed(boot: Boot, peer: str) -> Feed:
        node, version = boot.booted.node, boot.booted.version
        if (key := (node, version, peer)) not in feeds:
            follower = view.machines[node]
            feeds[key] = Feed(view, follower, version, view.machines[peer], received=received[node, peer])
        return feeds[key]

    nodes = tuple(view.machines)
    for machine in view.machines.values():
        for boot in machine.boots:
            listed = (peer.name for period in boot.periods for peer in period.settings.mesh.peers)
            by_peer = {peer: get_or_create_feed(boot, peer) for peer in listed if peer in view.machines}
            for entry in machine.get_boot_entries(boot):
                origin = view.published.get(entry.event.id)
                if origin is entry:
                    if entry.event.type.startswith("feed:") and (
                        peer_name := find_peer_name(entry.event, nodes)
                    ):
                        get_or_create_feed(boot, peer_name).status_events.append(entry)
                elif origin and (peer := origin.boot.booted.node) != machine.node:
                    peer_feed = by_peer.get(peer) or get_or_create_feed(boot, peer)
                    peer_feed.arrivals.append(entry)
                    peer_feed.received.setdefault(entry.position, entry)

    for call in view.calls.values():
        opened, caller = call.opened, call.caller
        if not caller or opened.target == opened.source or opened.target not in view.machines:
            continue
        if opened.path == "/events" and "format=envelope" in opened.query and "origin=local" in opened.query:
            skip = _parse_skipped_types(
                match[1] if (match := _SKIP_PARAMETER_PATTERN.search(opened.query)) else ""
            )
            get_or_create_feed(caller, opened.target).attempts.append(Attempt(call, caller, skip))
        elif opened.path in ("/events/recent", "/health"):
            attempts = get_or_create_feed(caller, opened.target).attempts
            if attempts and attempts[-1].boot is caller and opened.t <= attempts[-1].end:
                attempts[-1].reads.append(call)
    return list(feeds.values())
