"""The events that a request's query selects. It shares no code with the node's filters."""

from collections.abc import Collection, Mapping

from feedmesh.actors.events.envelope import Envelope


def is_own_gap(event: Envelope, node_name: str) -> bool:
    return (event.kind, event.type, event.node) == ("mesh", "feed:gap", node_name)


def may_have_lost(gap: Envelope, node_names: Collection[str]) -> bool:
    """Return whether the `feed:gap` event `gap` may stand for events of one of `node_names`, or `*`."""
    data = gap.data or {}
    return "*" in node_names or not set(node_names).isdisjoint(data.get("nodes", [data.get("peer")]))


class QueryFilter:
    """The filter parameters of a request to the node named `node_name`."""

    def __init__(self, query: Mapping[str, str], node_name: str) -> None:
        self._kinds, self._types, self._skipped_types = (
            {name.strip() for name in query.get(key, "").split(",")} - {""}
            for key in ("kind", "type", "skip")
        )
        self._agent, self._root = query.get("agent"), query.get("root")
        self._node = node_name if query.get("origin") == "local" else query.get("node")
        self.is_local = self._node == node_name  # if so, peers' events evict none of its matches

    def matches_event(self, event: Envelope) -> bool:
        return self.may_match_evicted(event) and self._root in (None, event.root_id)

    def may_match_lost(self, gap: Envelope) -> bool:
        return not self.is_local and (self._node is None or may_have_lost(gap, [self._node]))

    def may_match_evicted(self, event: Envelope) -> bool:
        """`matches_event` without `root`, because a node does not keep the roots of evicted events."""
        return (
            (not self._kinds or event.kind in self._kinds)
            and (not self._types or event.type in self._types)
            and event.type not in self._skipped_types
            and self._agent in (None, event.agent_id)
            and self._node in (None, event.node)
        )
