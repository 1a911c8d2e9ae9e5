"""Reads the `data` of a node's own events.

AgentX, and traces from feedmesh 0.1.0, have these values only in summaries. No other module parses those.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from feedmesh.actors.events.envelope import Envelope, normalize_summary

# By kind. Each group is named after a key of `data`.
_SUMMARY_PATTERNS = {
    "agent": re.compile(r"^started on (?P<channel>\S+) (?P<chatId>\S+)"),
    "mesh": re.compile(r"unreachable:\s*(?P<reason>.*)"),
    "task": re.compile(r"\b(?P<runId>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"),
    "run": re.compile(r"^workflow (?P<workflowId>.+?)(?: (?P<step>step-\d+))? [a-z]+(?:: |$)"),
    "signal": re.compile(r"^signal (?P<name>.+) emitted(?: by run (?P<runId>\S+))?"),
}


def get_event_data(event: Envelope) -> Mapping[str, Any]:
    """Return `event.data`, or the equivalent values from the summary. For `peer`, use `find_peer_name`."""
    if event.data is not None:
        return event.data
    pattern = _SUMMARY_PATTERNS.get(event.kind)
    match = pattern.search(event.summary) if pattern else None
    return {key: value for key, value in match.groupdict().items() if value is not None} if match else {}


def find_peer_name(event: Envelope, nodes: tuple[str, ...]) -> str | None:
    """Return the member of `nodes` that the `mesh` event `event` refers to, or `None`.

    If one name is a prefix or suffix of another, as with `db` and `db:2`, the longest match is returned.
    """
    if event.kind != "mesh":
        return None
    if event.data is not None:
        return peer if (peer := event.data.get("peer")) in nodes else None
    nodes_by_normalized_name, forward_pattern, status_pattern = _compile_patterns(nodes)
    match = (forward_pattern if event.type == "forward" else status_pattern).search(event.summary)
    return nodes_by_normalized_name[match[1]] if match else None


@lru_cache(maxsize=16)
def _compile_patterns(nodes: tuple[str, ...]) -> tuple[dict[str, str], re.Pattern[str], re.Pattern[str]]:
    # Summaries have whitespace collapsed.
    nodes_by_normalized_name = {normalize_summary(node): node for node in nodes}
    names = "|".join(map(re.escape, sorted(nodes_by_normalized_name, key=len, reverse=True)))
    return nodes_by_normalized_name, re.compile(rf" on ({names})$"), re.compile(rf"\bpeer ({names})(?![\w-])")
