"""Derives spans from a live stream of events, in bounded memory.

Only recent roots are kept. If an event needs an earlier one that is not, as after a restart of the exporter,
its root is read again from the node's history. So the consumer's cursor is the only durable state.
"""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import trio

from feedmesh.actors.events.envelope import Envelope
from feedmesh.otel.spans import UNKNOWN_STATUS, RootSpans, Span, affects_spans

# The root of the latest event is kept whatever its size. A root of one event takes about 1 KB.
MAX_CACHED_EVENTS = 50_000

# A node abandons a forward after 30 minutes, so one that is open for longer will get no end.
FORWARD_EXPIRY_S = 31 * 60


@dataclass(slots=True)
class _CachedRoot:
    spans: RootSpans = field(default_factory=RootSpans)
    is_loaded: bool = False  # it has been read from the history, so an event that it lacks is not there


class SpanTracker:
    """Keeps the `RootSpans` of recent roots. `read_root` returns the stored events of a root, oldest first."""

    def __init__(self, read_root: Callable[[str], Awaitable[Sequence[Envelope]]]) -> None:
        self._read_root = read_root
        self._roots: OrderedDict[str, _CachedRoot] = OrderedDict()  # least recently used first
        self._event_count = 0
        # By event id, oldest first: when the forward expires, and the span to export if it does.
        self._open_forwards: OrderedDict[str, tuple[float, Span]] = OrderedDict()

    async def add_event(self, event: Envelope) -> list[Span]:
        """Return the spans that `event` ends. If `read_root` raises, the call can be repeated."""
        root = self._roots.get(event.root_id) or _CachedRoot()
        if affects_spans(event) and not root.is_loaded and not root.spans.has_context(event):
            root = await self._load_root(event)
        if previous := self._roots.pop(event.root_id, None):
            self._event_count -= previous.spans.event_count
        spans = root.spans.add_event(event)
        self._roots[event.root_id] = root
        self._event_count += root.spans.event_count
        while self._event_count > MAX_CACHED_EVENTS and len(self._roots) > 1:
            self._event_count -= self._roots.popitem(last=False)[1].spans.event_count
        if (event.kind, event.type) == ("mesh", "forward"):
            span = Span("forward", event, root.spans.find_parent(event), event.at, UNKNOWN_STATUS)
            self._open_forwards[event.id] = trio.current_time() + FORWARD_EXPIRY_S, span
        for span in spans:
            self._open_forwards.pop(span.start.id, None)
        return spans

    def pop_expired_forwards(self) -> list[Span]:
        """Return the forwards whose end never arrived, for example because the peer was unreachable."""
        now = trio.current_time()
        spans = [span for _, span in takewhile(lambda it: it[0] <= now, self._open_forwards.values())]
        for span in spans:
            del self._open_forwards[span.start.id]
        return spans

    async def _load_root(self, next_event: Envelope) -> _CachedRoot:
        """Replay the root's events before `next_event`. The spans that they end have been exported."""
        root = _CachedRoot(is_loaded=True)
        for event in takewhile(lambda it: it.id != next_event.id, await self._read_root(next_event.root_id)):
            root.spans.add_event(event)
        return root
