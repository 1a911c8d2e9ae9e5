"""A node's follower of one peer: connects the feed driver to the bus, the position store and the log."""

from collections.abc import Sequence
from contextlib import suppress

import trio

from feedmesh.actors import feed
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.events.payloads import FeedChanged, Payload
from feedmesh.actors.feed import GapReason, LinkState
from feedmesh.actors.feed.follower import OLD_PEER_REASON
from feedmesh.actors.mesh.base_follower import BaseFollower, FollowerContext
from feedmesh.actors.mesh.feed_driver import GAP_DESCRIPTIONS, FeedDriver, FeedOutput
from feedmesh.actors.mesh.feed_stream import FeedSource
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.actors.settings import format_duration
from feedmesh.transport.budget import Reservation

# Reads that may wait in the bus's inbox, for all followers together: at most about 8,000 events, or 2 MB.
_MAX_READ_AHEAD = 8


class Follower(BaseFollower, FeedDriver):
    """Lasts as long as the node, so a peer that is removed and added again keeps its open `feed:down`."""

    def __init__(self, peer: str, context: FollowerContext) -> None:
        BaseFollower.__init__(self, peer, context)
        FeedDriver.__init__(self, feed.FollowerState(), context.runtime.sleep, context.runtime.random)
        self._gap_node_names: tuple[str, ...] = ()  # the peer's name at its position, and on its stream
        # The outputs of the current input.
        self._delivery: list[Sequence[Envelope] | Payload | Reservation] = []
        self._commits: list[feed.CommitPosition] = []
        self._old_peer_url: str | None = None  # set while the peer at this URL is known to be old
        self._is_old_peer_logged = False
        # Not the party of the peer's other responses, which must still fit while a catch-up is held.
        self._catch_up_reservation = Reservation(
            context.runtime.budgets.peer_responses, f"catch-up of {peer}"
        )

    async def run(self, peer_client: PeerClient) -> None:
        self._peer_client = peer_client
        store = self._context.position_store
        started = feed.FollowerStarted(
            store.find_position(self.peer),
            first_cursor=feed.BOOT if self.peer in store.unconfirmed_peers else feed.START,
            is_contact_uncertain=self.peer in store.uncertain_peers,
            is_peer_old=peer_client.url == self._old_peer_url,
        )
        await self.follow_peer(started)

    def create_source(self) -> FeedSource:
        runtime, settings = self._context.runtime, self._context.settings().mesh.feed
        self.attempt_count += 1
        filters = {"origin": "local"} | (
            {"skip": ",".join(settings.skip_types)} if settings.skip_types else {}
        )
        return FeedSource(
            self._peer_client,
            filters,
            settings,
            lambda: feed.ClockReading(runtime.now(), runtime.monotonic()),
            self._catch_up_reservation,
        )

    def claim_name(self, node: str) -> feed.NameGranted | feed.NameRefused:
        context, store = self._context, self._context.position_store
        self.node_name, self.owns_name = node, False
        if node == context.settings().node.name:
            return feed.NameRefused(f"it is named {node}, like this node")
        for other in context.followers.values():
            is_owned = other.owns_name and other.node_name == node
            is_reserved = other.node_name is None and other.peer == node
            if is_owned or is_reserved:
                return feed.NameRefused(f"it is named {node}, like peer {other.peer}")
        self.owns_name = True
        self._gap_node_names = tuple(
            sorted({node, self.state.position.node if self.state.position else node})
        )
        if self.state.position is None and store.inherit_position(self.peer, node, context.followers):
            return feed.NameGranted(store.find_position(self.peer))
        return feed.NameGranted()

    async def wait_until_committed(self) -> None:
        await self._context.position_store.save_positions(self.peer)

    async def submit_outputs(self) -> None:
        """Send the outputs to the bus and advance the position in one step, since it may be saved at any time."""
        delivery, self._delivery = self._delivery, []
        commits, self._commits = self._commits, []
        if self._catch_up_reservation.size and not self._unread_batches:  # It is delivered or abandoned.
            delivery.append(self._catch_up_reservation.transfer_bytes())
        is_sent = True
        try:
            if delivery:
                self._context.deliveries.send_nowait(delivery)
        except trio.WouldBlock:
            is_sent = False  # The bus puts a waiting sender's delivery in its next batch too.
        except trio.BrokenResourceError:  # The bus has stopped, so the next boot must fetch these again.
            return
        for commit in commits:
            self._context.position_store.update_position(self.peer, commit.position, commit.mode)
        if not is_sent:
            with trio.CancelScope(shield=True), self.suspend_timeout(), suppress(trio.BrokenResourceError):
                await self._context.deliveries.send(delivery)

    async def flush_outputs(self) -> None:
        """With a history, read ahead during a commit, so that several reads share the next one."""
        context = self._context
        is_reading_ahead = context.settings().events.history_limits is not None
        if not is_reading_ahead or context.deliveries.statistics().current_buffer_used >= _MAX_READ_AHEAD:
            await context.bus.flush()

    def handle_output(self, output: FeedOutput) -> None:
        context = self._context
        match output:
            case feed.CommitPosition(mode=mode):
                self._commits.append(output)
                if mode is not feed.CommitMode.SYNC:
                    self.last_received_at = context.runtime.now()
            case feed.DeliverEvents(events):
                self._deliver_events(events)
            case feed.EmitGap(reason, frame_count):
                self.malformed_count += frame_count if reason is GapReason.MALFORMED else 0
                self.gap_counts[reason] += 1
                self._delivery.append(
                    FeedChanged(
                        self.peer, "gap", GAP_DESCRIPTIONS[reason], reason.value, self._gap_node_names
                    )
                )
                context.runtime.log(f"peer {self.peer} gap: {GAP_DESCRIPTIONS[reason]}")
            case feed.EmitStatus(is_up, reason):
                self._delivery.append(FeedChanged(self.peer, "up" if is_up else "down", reason))
            case feed.ReportLinkState(link_state, reason):
                self._report_link_state(link_state, reason)

    def _deliver_events(self, received: tuple[Envelope, ...]) -> None:
        # The request excluded these types, but the peer is not trusted to comply.
        skip_types = self.source.settings.skip_types
        if events := [event for event in received if event.type not in skip_types]:
            self._delivery.append(events)
            self.event_count += len(events)
            self.last_event_at = self._context.runtime.now()

    def _report_link_state(self, link_state: LinkState, reason: str) -> None:
        self.link_state = link_state
        self.reason = OLD_PEER_REASON if link_state is LinkState.OLD else reason or None
        if link_state is LinkState.OFF:
            self._last_log_line = ""
            return
        self._old_peer_url = self._peer_client.url if link_state is LinkState.OLD else None
        if link_state is LinkState.OLD and not self._is_old_peer_logged:
            self._is_old_peer_logged = True
            interval = format_duration(self._context.settings().mesh.feed.old_peer_retry_s)
            self._log_change(f"not followed: {reason}; looking again every {interval}")
        elif link_state is LinkState.DOWN:
            self._log_change(f"down: {reason}")
        elif link_state is LinkState.UP:
            self._log_change("up")
            self.last_received_at = self._context.runtime.now()
            self._context.on_opened(self.peer)
