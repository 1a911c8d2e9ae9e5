"""Arranging the events of one root as a tree, by parent id."""

from collections.abc import Iterator, Sequence

from feedmesh.actors.events.envelope import Envelope

# Deeper events are drawn at this depth, so that a long parent chain does not fill the line with indentation.
_MAX_DEPTH = 30


def walk_causal_tree(events: Sequence[Envelope]) -> Iterator[tuple[str, Envelope]]:
    """Yield each event once, after its parent, with the tree-drawing prefix for its line.

    An event whose parent is not in `events` is nested under the root event, if that is in `events`.
    """
    by_id = {event.id: event for event in events}
    children: dict[str | None, list[Envelope]] = {}
    for event in by_id.values():
        parent_ids = (
            parent_id
            for parent_id in (event.parent_id, event.root_id)
            if parent_id in by_id and parent_id != event.id
        )
        children.setdefault(next(parent_ids, None), []).append(event)

    visited: set[str] = set()
    # Publishers can set any `parentId`, so events may form a cycle that no top-level event leads to.
    for start_event in (*children.get(None, ()), *by_id.values()):
        stack = [(start_event, "", "")]
        while stack:
            event, branch, indent = stack.pop()
            if event.id in visited:
                continue
            visited.add(event.id)
            yield branch, event
            indent = indent[: 3 * _MAX_DEPTH]
            for index, child in enumerate(reversed(children.get(event.id, ()))):
                connector, continuation = ("├─ ", "│  ") if index else ("└─ ", "   ")
                stack.append((child, indent + connector, indent + continuation))
