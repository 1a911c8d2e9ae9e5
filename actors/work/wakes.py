"""Starts an agent when an event matches one of its `wake` subscriptions.

A woken agent publishes events, which could wake other agents. Three rules prevent an infinite loop:

1. An agent is never woken by its own event.
2. It is woken at most once per root, and never in a root in which it has run a task or published an event.
3. Each subscription wakes it at most `max_per_hour` times in any hour.

An upstream gap concerns each subscription that lists the peer. If events were certainly lost, the gap wakes the
agent. If they only may have been, as at any restart of AgentX, it is a line in the agent's next wake.

A wake is committed together with the wake record that enforces rules 2 and 3, and is deleted when its task
starts. On a node with a history, a boot also examines the stored events after the wake cursor, in case the node
stopped before their wakes were committed. Rule 2 makes that idempotent.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec
import trio

from feedmesh.actors.events import lineage
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter, FilterKey, get_filter_key
from feedmesh.actors.events.gaps import GAP_TYPE, get_gap_key, get_gap_peer, may_include_node
from feedmesh.actors.events.timestamps import parse_timestamp
from feedmesh.actors.feed import Cursor, GapReason
from feedmesh.actors.history import History
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.settings import Subscription
from feedmesh.actors.store import wake_records
from feedmesh.actors.store.retry import retry_on_store_error
from feedmesh.actors.store.wake_records import PendingWake
from feedmesh.actors.wakeup import Wakeup
from feedmesh.actors.work.agents import AgentPool
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.subscriptions import (
    describe_upstream_gap,
    format_event,
    format_gap,
    matches_content,
    matches_filter_key,
    may_match_lost,
)
from feedmesh.actors.work.task import AgentUnavailableError, TaskSpec

HOUR_S = 3600
WAKE_RECORD_RETENTION_S = 24 * HOUR_S

# Each pending wake costs one store read. This many take a few seconds to process.
MAX_PENDING_WAKES = 10_000

# The cursor is saved this often while no event matches, so that a boot has few events to examine.
CURSOR_SAVE_INTERVAL_S = 10


class _WakeRule(NamedTuple):
    agent_id: str
    subscription_index: int  # in the agent's list of subscriptions
    subscription: Subscription


class _WakeTime(NamedTuple):
    """A wake expires by either clock: trio's stops during a suspend, and the wall clock can be set back."""

    monotonic: float
    wall: float


class WakeScheduler:
    """Watches the bus, and submits a task for each matching event that passes the three rules above."""

    def __init__(
        self, context: WorkContext, history: History, agents: AgentPool, is_listed_name: Callable[[str], bool]
    ) -> None:
        self.wake_counts: Counter[str] = Counter()  # by agent
        self.skip_counts: Counter[tuple[str, str]] = Counter()  # by agent and reason
        self._history = history
        self._store = context.store
        self._agents = agents
        self._runtime = context.runtime
        self._settings = context.settings
        self._is_listed_name = is_listed_name
        self._pending: deque[tuple[Envelope, list[_WakeRule]]] = deque()  # an event, and one agent's rules
        self._stored_wakes: list[PendingWake] = []  # of earlier boots, until they are submitted
        self._saved_cursor: Cursor | None = None
        self._is_loaded = False
        self._unreported_gaps: defaultdict[str, dict[str, Envelope]] = defaultdict(dict)  # by agent and peer
        self._unsaved_roots: dict[tuple[str, str], None] = {}  # ordered set of (agent_id, root_id)
        self._unlogged_skips: Counter[tuple[str, str]] = Counter()
        self._changed = Wakeup()
        self._wake_times: defaultdict[tuple[str, int], deque[_WakeTime]] = defaultdict(deque)
        self.apply_settings()
        context.bus.subscribe_to_batches(self._handle_events)

    def apply_settings(self) -> None:
        settings = self._settings()
        # Index the rules by the kinds and types that they list. Each new agent id produces new filter keys,
        # so a cache miss in `get_rules` must not scan all rules.
        rules_by_name: defaultdict[str, list[_WakeRule]] = defaultdict(list)
        for agent_id, agent in settings.agents.items():
            for subscription_index, subscription in enumerate(agent.subscriptions):
                for name in subscription.kinds if subscription.delivery == "wake" else ():
                    rules_by_name[name].append(_WakeRule(agent_id, subscription_index, subscription))

        @lru_cache(maxsize=4096)
        def get_rules(filter_key: FilterKey) -> list[list[_WakeRule]]:
            kind, type_, _, node = filter_key
            by_agent: defaultdict[str, list[_WakeRule]] = defaultdict(list)
            for rule in sorted({rule for name in ("*", kind, type_) for rule in rules_by_name.get(name, ())}):
                # A peer must not be able to start an agent unless the subscription names that peer.
                if matches_filter_key(rule.subscription, filter_key) and (
                    node == settings.node.name or rule.subscription.nodes
                ):
                    by_agent[rule.agent_id].append(rule)
            return list(by_agent.values())

        self._wakeable_agents = frozenset(rule.agent_id for rules in rules_by_name.values() for rule in rules)
        self._get_rules = get_rules
        self._rules = sorted({rule for rules in rules_by_name.values() for rule in rules})
        self._changed.set()

    async def load_state(self) -> None:
        await self._load_wake_times()
        last_wake_times = await wake_records.read_last_wake_times(self._store)
        for gap in self._history.last_gaps:
            for rule in self._select_lost_rules(gap):
                if (parse_timestamp(gap.at) or 0) > last_wake_times.get(rule.agent_id, 0):
                    self._unreported_gaps[rule.agent_id][get_gap_peer(gap)] = gap
        self._stored_wakes = await wake_records.read_pending_wakes(self._store)
        self._saved_cursor = await wake_records.read_cursor(self._store)
        # An unknown boot would make the reader start at the oldest event, and wake agents for all of them.
        stored_boots = self._history.catalog.boot_indexes
        if self._saved_cursor and self._saved_cursor.boot in stored_boots and self._wakeable_agents:
            reader = self._history.open_reader(Filter(), self._saved_cursor)
            while not reader.is_at_end:
                self._handle_events((await reader.read_page()).batch.envelopes)

    async def _load_wake_times(self) -> None:
        now_ms = self._runtime.get_time_ms()
        for agent_id, subscription_index, at_ms in await wake_records.read_wakes_since(
            self._store, now_ms - HOUR_S * 1000
        ):
            self._wake_times[agent_id, subscription_index].append(
                _WakeTime(trio.current_time() - max(0, now_ms - at_ms) / 1000, at_ms / 1000)
            )

    def _handle_events(self, events: Sequence[Envelope]) -> None:
        """Queue a wake for each match in `events` that passes the in-memory checks.

        The bus calls this synchronously. Rejecting wakes here keeps a burst of events from loading the store.
        """
        if not self._wakeable_agents:
            return
        node = self._settings().node.name
        is_listed_name = cache(self._is_listed_name)
        for event in events:
            source_agent_id = (
                event.agent_id if event.node == node and event.agent_id in self._wakeable_agents else None
            )
            if source_agent_id:
                self._unsaved_roots[source_agent_id, event.root_id] = None
            is_gap = event.type == GAP_TYPE and get_filter_key(event) == get_gap_key(node)
            for lost_rule in self._select_lost_rules(event) if is_gap else ():
                self._unreported_gaps[lost_rule.agent_id][get_gap_peer(event)] = event
            for agent_rules in (
                self._get_gap_rules(event) if is_gap else self._get_rules(get_filter_key(event))
            ):
                if rules := [
                    rule for rule in agent_rules if is_gap or matches_content(rule.subscription, event)
                ]:
                    agent_id = rules[0].agent_id
                    if agent_id == source_agent_id:
                        self._record_skip(agent_id, "its own event")
                    elif event.node != node and not is_listed_name(event.node):
                        self._record_skip(agent_id, "the peer publishes under an unlisted name")
                    elif not self._find_rule_under_limit(rules):
                        self._record_skip(agent_id, "hourly limit reached")
                    elif len(self._pending) >= MAX_PENDING_WAKES:
                        self._record_skip(agent_id, "too many wakes waiting")
                    else:
                        self._pending.append((event, rules))
        if self._pending or self._unsaved_roots:
            self._changed.set()

    def _select_lost_rules(self, gap: Envelope) -> list[_WakeRule]:
        """Return the rules that could have matched the events that the node's `feed:gap` reports as lost."""
        may_include = partial(may_include_node, gap)
        return [
            it for it in self._rules if it.subscription.nodes and may_match_lost(it.subscription, may_include)
        ]

    def _get_gap_rules(self, gap: Envelope) -> list[list[_WakeRule]]:
        """Return, by agent, the rules that the node's `feed:gap` triggers."""
        is_certain = (gap.data or {}).get("reason") == GapReason.EVICTED
        rules = self._select_lost_rules(gap) if is_certain else []
        for agent_rules in self._get_rules(get_filter_key(gap)):
            rules += [rule for rule in agent_rules if matches_content(rule.subscription, gap)]
        return [list(group) for _, group in groupby(sorted(rules), attrgetter("agent_id"))]

    @property
    def dropped_counts(self) -> Counter[str]:
        """By agent, the wakes that a shutdown drops. With a history, the next boot finds them again."""
        return Counter(rules[0].agent_id for _, rules in self._pending if not self._history.is_enabled)

    async def run(self) -> None:
        self._is_loaded = True
        if self._saved_cursor is None and self._get_cursor():
            await self._save_cursor(self._history.boot_cursor)
        for stored_wake in self._stored_wakes:
            if reason := await self._submit_wake(stored_wake):
                self._record_skip(stored_wake.agent_id, reason)
            await trio.lowlevel.checkpoint()  # A long list must not block the event loop.
        self._stored_wakes = []
        while True:
            with trio.move_on_after(CURSOR_SAVE_INTERVAL_S if self._get_cursor() else math.inf):
                await self._changed.wait()
            count, cursor = len(self._pending), self._get_cursor()
            await self._save_roots()
            for _ in range(count):
                event, rules = self._pending[0]
                wake = partial(self._wake_agent, event, rules)
                reason = await retry_on_store_error(wake, "a wake", self._runtime.log)
                self._pending.popleft()
                if reason:
                    self._record_skip(rules[0].agent_id, reason)
            unlogged, self._unlogged_skips = self._unlogged_skips, Counter()
            for (agent_id, reason), count in unlogged.items():
                times = f" ({count:,} times)" if count > 1 else ""
                self._runtime.log(f"wake of {agent_id} skipped: {reason}{times}")
            await self._save_cursor(cursor)

    async def finish_shutdown(self) -> None:
        await self._save_roots()
        if self._is_loaded and not self._pending:
            await self._save_cursor(self._get_cursor())

    def _get_cursor(self) -> Cursor | None:
        """Return the cursor after the events that `_handle_events` has seen, or `None` if none is needed."""
        return self._history.cursor if self._history.is_enabled and self._wakeable_agents else None

    async def _save_cursor(self, cursor: Cursor | None) -> None:
        if cursor != self._saved_cursor:
            with suppress(StoreError):  # An older cursor only makes the next boot examine more events.
                await self._store.write(wake_records.build_cursor_update(cursor))
                self._saved_cursor = cursor

    async def _save_roots(self) -> None:
        """Store the roots in which agents have published events, and delete expired wake records."""
        if roots := list(self._unsaved_roots):
            now_ms = self._runtime.get_time_ms()
            try:
                await self._store.write(
                    wake_records.build_delete_before(now_ms - WAKE_RECORD_RETENTION_S * 1000),
                    wake_records.build_participation_upsert(roots, now_ms),
                )
            except StoreError:
                return  # They stay in `_unsaved_roots`, which `_wake_agent` also checks.
            for key in roots:
                self._unsaved_roots.pop(key, None)

    async def _wake_agent(self, event: Envelope, rules: list[_WakeRule]) -> str | None:
        """Submit a task for `event` and return `None`, or return the reason for skipping the wake."""
        agent_id, root_id = rules[0].agent_id, event.root_id

        def is_in_root() -> bool:
            return (agent_id, root_id) in self._unsaved_roots or self._agents.has_task_in_root(
                agent_id, root_id
            )

        rule = self._find_rule_under_limit(rules)
        if rule is None:
            return "hourly limit reached"
        if not self._agents.accepts_tasks(agent_id):
            return "it cannot take a task"
        pending_count = self._agents.unfinished_counts[agent_id]
        if pending_count >= MAX_PENDING_WAKES or (
            pending_count and not self._runtime.budgets.tasks.has_capacity(_get_caller(agent_id), 0)
        ):
            return "too many wakes waiting"
        cutoff_ms = self._runtime.get_time_ms() - WAKE_RECORD_RETENTION_S * 1000
        if is_in_root() or await wake_records.has_record(self._store, agent_id, root_id, cutoff_ms):
            return "already in this root"
        insert_record = wake_records.build_wake_upsert(
            agent_id, root_id, rule.subscription_index, self._runtime.get_time_ms()
        )
        gaps = dict(self._unreported_gaps[agent_id])
        wake = PendingWake(agent_id, event.id, root_id, _build_wake_message(event, gaps))
        await self._store.write(insert_record, wake_records.build_pending_insert(wake))
        if is_in_root():  # The agent became active in the root during the write.
            await self._delete_wake(wake)
            return "already in this root"
        if reason := await self._submit_wake(wake):
            return reason
        self._wake_times[agent_id, rule.subscription_index].append(
            _WakeTime(trio.current_time(), self._runtime.now())
        )
        self.wake_counts[agent_id] += 1
        unreported = self._unreported_gaps[agent_id].items()  # Another gap may have arrived during the write.
        self._unreported_gaps[agent_id] = {peer: gap for peer, gap in unreported if gaps.get(peer) is not gap}
        return None

    async def _submit_wake(self, wake: PendingWake) -> str | None:
        """Submit the task of the stored `wake` and return `None`, or return the reason for skipping it."""
        if not self._agents.accepts_tasks(wake.agent_id):
            await self._delete_wake(wake)
            return "it cannot take a task"
        statements = (wake_records.build_pending_delete(wake),)
        spec = TaskSpec(
            wake.agent_id,
            wake.message,
            "wake",
            wake.event_id,
            caller=_get_caller(wake.agent_id),
            is_wake=True,
            start_statements=statements,
        )
        # The pool refuses it only if the node is stopping. The next boot then submits it.
        with (
            lineage.use_lineage(lineage.Lineage(wake.root_id, wake.event_id)),
            suppress(AgentUnavailableError),
        ):
            self._agents.submit_task(spec)
        return None

    async def _delete_wake(self, wake: PendingWake) -> None:
        delete = partial(self._store.write, wake_records.build_pending_delete(wake))
        await retry_on_store_error(delete, "a wake", self._runtime.log)

    def _find_rule_under_limit(self, rules: list[_WakeRule]) -> _WakeRule | None:
        """Return the first of `rules` with fewer than `max_per_hour` wakes in the past hour, if any."""
        for rule in rules:
            times = self._wake_times[rule.agent_id, rule.subscription_index]
            while (
                times
                and max(trio.current_time() - times[0].monotonic, self._runtime.now() - times[0].wall)
                > HOUR_S
            ):
                times.popleft()
            if len(times) < rule.subscription.max_per_hour:
                return rule
        return None

    def _record_skip(self, agent_id: str, reason: str) -> None:
        self.skip_counts[agent_id, reason] += 1
        self._unlogged_skips[agent_id, reason] += 1
        self._changed.set()


def _get_caller(agent_id: str) -> str:
    return f"wakes of {agent_id}"


def _build_wake_message(event: Envelope, gap_peers: Iterable[str]) -> str:
    """Each field takes one line, so that a publisher cannot add lines of its own."""
    lines = ["You were woken by this event:", format_event(event)]
    if event.ref:
        lines.append(f"ref: {' '.join(event.ref.split())}")
    if event.data is not None:
        lines.append(f"data: {msgspec.json.encode(event.data).decode()}")
    lines += [format_gap(describe_upstream_gap(peer)) for peer in gap_peers]
    return "\n".join(lines)
