"""Checks the digests that agents receive. A trace shows one when the `echo` agent returns it in a response."""

import re
from collections.abc import Iterable, Iterator, Sequence

from feedmesh.actors.events.envelope import Envelope
from feedmesh.sim.checks.results import CheckContext, CheckFailure, describe_event
from feedmesh.sim.checks.served import (
    HiddenGapError,
    ServedBus,
    ServedBuses,
    SubscriptionSelector,
    WrongResponseError,
    is_checkable,
)
from feedmesh.sim.checks.subscriptions import find_stable_subscriptions
from feedmesh.sim.trace.views import BusEntry, Call

MAX_DIGEST_EVENTS = 10

_DIGEST_PATTERN = re.compile(
    r"(?:Events since your last task:\n(?P<events>(?:- \d.*\n)*)"
    r"(?:- and (?P<omitted_count>\d+) more before these\n)?(?P<gaps>(?:- gap: .*\n)*)\n)?"
)


def iter_digest_failures(context: CheckContext) -> Iterator[tuple[CheckFailure, WrongResponseError]]:
    buses = ServedBuses(context.view)
    for call in context.view.calls.values():
        if call.opened.path != "/task" or call.status != 200 or not is_checkable(call):
            continue
        assert call.server
        assert call.handled
        boot, request, response = call.server, call.parse_request_body(), call.parse_response_body()
        agent = str(request.get("agent"))
        settings = boot.get_settings_at(call.handled.t).agents.get(agent)
        if not settings or settings.builtin != "echo":
            continue
        served = buses[boot]
        started = _find_session_start(served, response.get("taskId"))
        subscriptions = started and find_stable_subscriptions(boot, agent, started.t)
        digest = _DIGEST_PATTERN.fullmatch(
            str(response.get("content")).removesuffix(str(request.get("message")))
        )
        if started and digest and subscriptions == settings.subscriptions:
            selected = tuple(it for it in settings.subscriptions if it.delivery == "digest")
            verifier = _DigestVerifier(
                served, SubscriptionSelector(selected, agent, boot.name), call, started
            )
            try:
                verifier.verify_digest(digest)
            except WrongResponseError as error:
                evidence = (error.entry, started)
                yield CheckFailure(boot, started.t, f"the digest of {agent} {error}", evidence), error


def _find_session_start(served: ServedBus, task_id: object) -> BusEntry | None:
    """Return the `task:started` entry of `task_id`, if that task is the first of its chat in this boot."""
    chats = []
    for entry in served.machine.own_entries:
        if entry.boot is served.boot and entry.event.type == "task:started":
            chat = entry.event.agent_id, entry.event.data
            if entry.event.ref == task_id:
                return None if chat in chats else entry
            chats.append(chat)
    return None


class _DigestVerifier:
    """Verifies one digest against two ranges of the bus: what it may cover, and what it must cover.

    They differ because an event can be dispatched while the node builds the digest, or ends the previous task.
    """

    def __init__(
        self, served: ServedBus, selector: SubscriptionSelector, call: Call, started: BusEntry
    ) -> None:
        self._served = served
        self._selector = selector
        self._started = started
        self._required_end = call.bus_length_at_request
        self._allowed_start = served.first_index
        machine, boot = served.machine, served.boot
        # A node knows nothing of the boots before its data was replaced, or its name changed.
        self._required_start = max(
            it.first_index
            for previous, it in zip([None, *machine.boots], machine.boots[: boot.number + 1], strict=False)
            if previous is None or previous.name != it.name or it.rolled_back_to < it.booted.t
        )
        for entry in machine.own_entries[: started.position]:
            if (entry.event.type, entry.event.agent_id) != ("task:completed", started.event.agent_id):
                continue
            self._required_start = max(self._required_start, entry.index)
            is_remembered = entry.boot is boot or machine.is_stored(entry, boot, started.t)
            # A task that a crash interrupted is reported as failed, and the agent may not have read its digest.
            if is_remembered and entry.index < self._required_end and entry.event.data == {"status": "ok"}:
                self._allowed_start = served.count_entries_before(machine.get_earliest_publish_time(entry))

    def verify_digest(self, digest: re.Match[str]) -> None:
        """Raises `WrongResponseError`."""
        served, t = self._served, self._started.t
        lines, gaps = ((digest[name] or "").splitlines() for name in ("events", "gaps"))
        causes = [line.partition(" because ")[2] for line in gaps]
        if "the history could not be read" in causes and served.machine.storage.is_failing(0, t):
            return
        match_count = len(lines) + int(digest["omitted_count"] or 0)
        retained_from = max(self._required_start, served.get_retained_from_index(self._selector, t))
        self._verify_events(lines, match_count, retained_from)
        for cause in causes:
            self._verify_gap_cause(cause)
        all_matches = self._list_matches(self._required_start, self._required_end)
        if match_count < len(all_matches) and not causes:
            raise WrongResponseError(f"has {match_count} of {len(all_matches)} matches, and reports no gap")
        for gap in served.iter_upstream_gaps(self._selector, self._required_start, self._required_end):
            if not causes or (gap.index >= retained_from and describe_upstream_gap(gap) not in causes):
                raise HiddenGapError(f"reports no gap for {describe_event(gap)}", gap)

    def _verify_events(self, lines: Sequence[str], match_count: int, retained_from: int) -> None:
        allowed = self._list_matches(self._allowed_start, self._started.index)
        required = self._list_matches(retained_from, self._required_end)
        if (index := _find_unmatched_index(lines, (_format_line(it.event) for it in allowed))) is not None:
            raise WrongResponseError(f"has the line {lines[index]!r}, which is not a new match in order")
        required_count = MAX_DIGEST_EVENTS - sum(entry.index >= self._required_end for entry in allowed)
        newest = required[max(0, len(required) - required_count) :]
        if (index := _find_unmatched_index([_format_line(it.event) for it in newest], lines)) is not None:
            raise WrongResponseError(f"omits {describe_event(newest[index])}", newest[index])
        if len(lines) != min(match_count, MAX_DIGEST_EVENTS) or not (
            len(required) <= match_count <= len(allowed)
        ):
            raise WrongResponseError(f"lists {len(lines)} of {match_count} matches, but had {len(required)}")

    def _verify_gap_cause(self, cause: str) -> None:
        served, start, started = self._served, self._allowed_start, self._started
        boot = served.boot
        if cause == "this node restarted":
            has_break = boot.resumes_from and start <= served.machine.boots[boot.resumes_from].first_index
            if not has_break:
                raise WrongResponseError("reports a restart, although none has lost events")
        elif cause == "this node no longer stores the oldest ones":
            served.verify_gap_cause(self._selector, start, started.t)
        elif cause not in map(
            describe_upstream_gap, served.iter_upstream_gaps(self._selector, start, started.index)
        ):
            raise WrongResponseError(f"reports the gap {cause!r}, which has no cause")

    def _list_matches(self, start: int, end: int) -> list[BusEntry]:
        return [it for it in self._served.machine.bus[start:end] if self._selector.matches_event(it.event)]


def describe_upstream_gap(gap: BusEntry) -> str:
    return f"this node missed events of peer {(gap.event.data or {}).get('peer')}"


def _format_line(event: Envelope) -> str:
    agent = f" {event.agent_id}" if event.agent_id else ""
    return " ".join(f"- {event.at} [{event.node}] {event.kind}/{event.type}{agent}: {event.summary}".split())


def _find_unmatched_index(items: Iterable[str], sequence: Iterable[str]) -> int | None:
    """Return the index at which `items` stops being a subsequence of `sequence`, or `None` if it is one."""
    remaining = iter(sequence)
    return next((index for index, item in enumerate(items) if item not in remaining), None)
