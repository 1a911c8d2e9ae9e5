"""The differences between the events that AgentX and feedmesh publish."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from feedmesh.actors.events import lineage
from feedmesh.actors.events.bus import Bus
from feedmesh.actors.events.envelope import Draft, DraftFields, Envelope
from feedmesh.actors.events.payloads import Payload, PeerChanged, TaskCompleted


def drop_data[Event: (DraftFields, Envelope)](event: Event) -> Event:
    return event if event.data is None else replace(event, data=None)


class _TaskFailedWithErrorText(TaskCompleted, frozen=True):
    """A `task:completed` payload whose summary includes the error text."""

    def build_draft(self) -> Draft:
        draft = super().build_draft()
        return replace(draft, summary=f"{draft.summary}: {self.error}")


class AgentXBus(Bus):
    """Drops `data`, puts a task's error in the summary, and publishes nothing for an added or removed peer."""

    def emit_internal(self, payload: Payload) -> Envelope:
        if isinstance(payload, PeerChanged) and payload.delta in ("added", "removed"):
            return Envelope("", "", self._node, "mesh", payload.delta, "", "")
        if isinstance(payload, TaskCompleted) and payload.error:
            payload = _TaskFailedWithErrorText(**asdict(payload))
        return super().emit_internal(payload)

    def create_envelopes(
        self, drafts: Sequence[DraftFields], *, is_normalized: bool = False
    ) -> list[Envelope]:
        return super().create_envelopes([drop_data(draft) for draft in drafts], is_normalized=is_normalized)


class RootlessBus(AgentXBus):
    """The bus of AgentX 0.50, which has no roots. `root_id` is required, so each event is its own root."""

    def create_envelopes(
        self, drafts: Sequence[DraftFields], *, is_normalized: bool = False
    ) -> list[Envelope]:
        with lineage.use_lineage(None):
            return super().create_envelopes(
                [replace(draft, root_id=None, parent_id=None) for draft in drafts],
                is_normalized=is_normalized,
            )
