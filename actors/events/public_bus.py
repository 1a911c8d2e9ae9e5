"""`node.bus`: the documented ways into and out of the bus, which validate an embedder's arguments."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from feedmesh.actors.events import lineage
from feedmesh.actors.events.bus import Bus, Unsubscribe, get_payload_type
from feedmesh.actors.events.data import EventData
from feedmesh.actors.events.data_size import estimate_data_bytes
from feedmesh.actors.events.envelope import Draft, DraftFields, Envelope, validate_kind
from feedmesh.actors.events.filters import Filter, Names
from feedmesh.actors.events.payloads import Payload
from feedmesh.actors.events.stream import EventStream


class PublicBus:
    """In: `publish`, `publish_many`, `emit` and `flush`. Out: `subscribe`, `stream` and `on`."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    def publish(
        self,
        kind: str,
        type: str,  # noqa: A002 (matches the envelope's field name)
        summary: str,
        *,
        agent_id: str | None = None,
        ref: str | None = None,
        root_id: str | None = None,
        parent_id: str | None = None,
        data: EventData | None = None,
    ) -> Envelope:
        """Publish one event without blocking. `await flush()` waits until it is visible to readers."""
        self._bus.check_open()
        validate_kind(kind)
        draft = Draft(kind, type, summary, agent_id, ref, root_id, parent_id, data)
        if draft.data:
            self._bus.reserve_data_bytes(estimate_data_bytes(draft.data))
        return self._bus.create_envelopes((draft,))[0]

    async def publish_many(self, events: Iterable[DraftFields | Mapping[str, Any]]) -> list[Envelope]:
        """Publish `events` in order, waiting for outbox capacity. If one is invalid, none is published."""
        return await self._bus.publish_many(events)

    def emit(self, topic: str, payload: Payload | Mapping[str, Any]) -> Envelope:
        """Send a typed payload to `on(topic)` listeners, and publish its envelope."""
        self._bus.check_open()
        # The legacy stream sends payloads as JSON. Round-trip now, so that an error is raised in the caller.
        typed_payload = msgspec.json.decode(msgspec.json.encode(payload), type=get_payload_type(topic))
        validate_kind(typed_payload.build_draft().kind)
        return self._bus.emit_internal(typed_payload)

    async def flush(self) -> None:
        """Wait until readers can see every event published so far."""
        await self._bus.flush()

    def subscribe(self, subscriber: Callable[[Envelope], object]) -> Unsubscribe:
        """Call `subscriber` synchronously with each envelope. Events that it publishes have that parent."""
        _check_synchronous(subscriber)
        gaps = self._bus.get_upstream_gaps(Filter())

        def dispatch_batch(envelopes: Sequence[Envelope]) -> None:
            for envelope in gaps.convert_events(envelopes):
                with lineage.current.set(lineage.Lineage(envelope.root_id, envelope.id)):
                    self._bus.invoke_callback(subscriber, envelope)

        return self._bus.subscribe_to_batches(dispatch_batch)

    def on(self, topic: str, listener: Callable[[Any], object]) -> Unsubscribe:
        """Call `listener` synchronously with each payload of `topic` that this node emits."""
        _check_synchronous(listener)
        return self._bus.on(topic, listener)

    def stream(
        self,
        *,
        kind: Names = (),
        type: Names = (),  # noqa: A002
        skip: Names = (),
        agent: str | None = None,
        node: str | None = None,
        root: str | None = None,
    ) -> EventStream:
        """Return an async iterator over the matching envelopes that are dispatched from now on, and gaps."""
        return self._bus.open_stream(Filter.from_options(kind, type, skip, agent, node, root))


def _check_synchronous(function: object) -> None:
    if inspect.iscoroutinefunction(function):
        raise TypeError(
            "the callback must be synchronous; for async code, use `async for ... in bus.stream()`"
        )
