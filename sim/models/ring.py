"""The event ring of AgentX."""

from feedmesh.actors.events.filters import Filter
from feedmesh.actors.events.timestamps import normalize_timestamp
from feedmesh.actors.events.window import Window
from feedmesh.actors.ring import Recent, Ring


class SharedRing(Ring):
    """One ring for all nodes' events. It reports a gap whenever the `since` id is not in the ring."""

    def get_window(self, event_filter: Filter) -> Window:
        return self.shared

    async def update_indexes(self, event_filter: Filter, since: str | None) -> None:
        by_time = bool(since and normalize_timestamp(since))
        await self.shared.update_indexes(event_filter, by_id=bool(since) and not by_time, by_time=by_time)

    def get_recent(self, event_filter: Filter, since: str | None, limit: int | None) -> Recent:
        timestamp = normalize_timestamp(since) if since else None
        position = self.shared.find_position(since) if since and not timestamp else None
        batch, _ = self.shared.search_events(event_filter, position or 0, timestamp, limit)
        return Recent(batch.envelopes, gap=bool(since) and not timestamp and position is None)
