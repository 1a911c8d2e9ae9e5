"""Matches events against an agent's subscriptions, and delivers them as pulls or digests."""

from collections.abc import Callable

from msgspec import Struct

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.filters import Filter, FilterKey, get_filter_key
from feedmesh.actors.feed import Cursor
from feedmesh.actors.history import History
from feedmesh.actors.history.newest import MAX_SCANNED_EVENTS, find_newest, scan_events
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.settings import Settings, Subscription
from feedmesh.actors.work.values import matches_value

# The same limits as AgentX, chosen to fit a language model's context.
DEFAULT_PULL_LIMIT = 20
MAX_PULL_LIMIT = 50
MAX_DIGEST_EVENTS = 10


def matches_filter_key(subscription: Subscription, filter_key: FilterKey) -> bool:
    """Check every condition of `subscription` except `match` and `data`, which need the event."""
    kind, type_, agent_id, node = filter_key
    return (
        any(name in ("*", kind, type_) for name in subscription.kinds)
        and (not subscription.agents or agent_id in subscription.agents or "*" in subscription.agents)
        and (not subscription.nodes or node in subscription.nodes or "*" in subscription.nodes)
    )


def matches_content(subscription: Subscription, event: Envelope) -> bool:
    if subscription.match and subscription.match.casefold() not in event.summary.casefold():
        return False
    data = event.data or {}
    return all(name in data and matches_value(data[name], value) for name, value in subscription.data.items())


def may_match_lost(subscription: Subscription, may_include_node: Callable[[str], bool]) -> bool:
    """Return whether lost events could have matched. Only their possible publishers are known."""
    return not subscription.nodes or any(node == "*" or may_include_node(node) for node in subscription.nodes)


class SubscriptionSet(Filter, frozen=True, kw_only=True):
    """Subscriptions of one local agent, as a filter. An event matches the set if it matches any of them."""

    local_node: str
    agent_id: str
    subscriptions: tuple[Subscription, ...]

    def select_subscriptions(self, filter_key: FilterKey) -> list[Subscription]:
        """Return the subscriptions that match `filter_key`.

        The agent's own events match only a subscription that lists the agent in `agents`.
        """
        _, _, agent_id, node = filter_key
        is_own = (agent_id, node) == (self.agent_id, self.local_node)
        return [
            s
            for s in self.subscriptions
            if matches_filter_key(s, filter_key) and (not is_own or self.agent_id in s.agents)
        ]

    def matches_key(self, filter_key: FilterKey) -> bool:
        return bool(self.select_subscriptions(filter_key))

    @property
    def kinds_or_types(self) -> frozenset[str]:
        names = frozenset(name for subscription in self.subscriptions for name in subscription.kinds)
        return frozenset() if "*" in names else names

    @property
    def has_content_condition(self) -> bool:
        return any(subscription.match or subscription.data for subscription in self.subscriptions)

    def matches_event(self, event: Envelope) -> bool:
        return any(matches_content(it, event) for it in self.select_subscriptions(get_filter_key(event)))

    def may_match_lost(self, may_include_node: Callable[[str], bool]) -> bool:
        return any(may_match_lost(subscription, may_include_node) for subscription in self.subscriptions)


class Pulled(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One page of the events that match an agent's subscriptions."""

    agent_id: str
    subscriptions: int  # the number of subscriptions
    events: list[Envelope]  # oldest first
    next: str  # pass it back as `since` to read each event once
    gap: bool = False  # matches may have been missed


async def pull_events(
    history: History, subscription_set: SubscriptionSet, since: str | None, limit: int | None
) -> Pulled:
    """Return up to `limit` matches: the oldest after `since`, or the newest if `since` is not given."""
    limit = min(limit or DEFAULT_PULL_LIMIT, MAX_PULL_LIMIT)
    if since:
        page = await history.read_range(subscription_set, since, None, limit)
        events, cursor, gap = page.events, page.next, page.gap
    else:
        newest = await find_newest(history, subscription_set, limit)
        events, cursor, gap = newest.events, str(newest.cursor), newest.has_gap_among_matches
        if newest.has_evictions and newest.matches and not gap:
            # Own events can outlast peers' newer ones, so an evicted match may follow a returned one.
            first_cursor, _ = newest.matches[0]
            gap = (await scan_events(history, subscription_set, first_cursor, 1, newest.cursor)).has_evictions
    return Pulled(subscription_set.agent_id, len(subscription_set.subscriptions), events, str(cursor), gap)


def format_event(event: Envelope) -> str:
    """Format `event` as one line of an agent's message."""
    agent = f" {event.agent_id}" if event.agent_id else ""
    return " ".join(f"{event.at} [{event.node}] {event.kind}/{event.type}{agent}: {event.summary}".split())


def format_gap(cause: str) -> str:
    return " ".join(f"gap: some events may be missing, because {cause}".split())


def describe_upstream_gap(peer: str) -> str:
    return f"this node missed events of peer {peer}"


class DigestBuilder:
    """Builds the digest that starts a fresh session: the matches since the agent's last task ended."""

    def __init__(self, history: History, settings: Callable[[], Settings]) -> None:
        self._history = history
        self._settings = settings
        self._last_finished_cursors: dict[str, Cursor] = {}  # by agent

    def record_task_finished(self, agent_id: str) -> None:
        self._last_finished_cursors[agent_id] = self._history.cursor

    async def build_digest(self, agent_id: str) -> str:
        """Return the text to prepend to the task's message, or "" if there is no match and no gap."""
        settings = self._settings()
        agent = settings.agents.get(agent_id)
        subscriptions = tuple(s for s in agent.subscriptions if s.delivery == "digest") if agent else ()
        if not subscriptions:
            return ""
        try:
            lines = await self._build_lines(
                SubscriptionSet(local_node=settings.node.name, agent_id=agent_id, subscriptions=subscriptions)
            )
        except StoreError:
            lines = [format_gap("the history could not be read")]
        return (
            "\n".join(["Events since your last task:", *(f"- {line}" for line in lines), "", ""])
            if lines
            else ""
        )

    async def _build_lines(self, subscription_set: SubscriptionSet) -> list[str]:
        history, agent_id = self._history, subscription_set.agent_id
        start = self._last_finished_cursors.get(agent_id) or await self._find_stored_start(subscription_set)
        is_from_first_event = agent_id not in self._last_finished_cursors and not start.position
        is_range_cut = history.cursor.position - start.position > MAX_SCANNED_EVENTS
        if is_range_cut:
            start = history.get_cursor(history.cursor.position - MAX_SCANNED_EVENTS)
        result = await scan_events(history, subscription_set, start, MAX_DIGEST_EVENTS)

        lines = list(map(format_event, result.events))
        if result.match_count > MAX_DIGEST_EVENTS:
            lines.append(f"and {result.match_count - MAX_DIGEST_EVENTS} more before these")
        causes = list(map(describe_upstream_gap, result.gap_peers))
        if result.has_evictions:
            causes.append("this node no longer stores the oldest ones")
        if result.has_restart_gap or (is_from_first_event and history.has_unstored_boots):
            causes.append("this node restarted")
        if is_range_cut:
            causes.append(f"only the newest {MAX_SCANNED_EVENTS:,} events were searched")
        return lines + list(map(format_gap, causes))

    async def _find_stored_start(self, subscription_set: SubscriptionSet) -> Cursor:
        """Return the cursor after the agent's last task of an earlier boot, or else before the first event."""
        completions = Filter(
            types=frozenset({"task:completed"}),
            agent=subscription_set.agent_id,
            node=subscription_set.local_node,
        )
        result = await find_newest(self._history, completions, 1, self._history.boot_cursor)
        return result.matches[0][0] if result.matches else self._history.get_cursor(0)
