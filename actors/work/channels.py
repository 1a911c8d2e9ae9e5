"""Routes inbound chat or webhook messages. Each starts a new root and goes to the agent that it mentions.

Senders redeliver a message whose response they missed. A task's id is therefore derived from the message's
channel, chat and id, and a redelivery gets the outcome of the task that already has that id.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256

from feedmesh.actors.events import lineage
from feedmesh.actors.events.payloads import ChannelMessage, MessageDropped, MessageMatched
from feedmesh.actors.runtime import StoreError
from feedmesh.actors.store import forwards
from feedmesh.actors.store.forwards import MessageForward
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.dispatch import TaskDispatcher
from feedmesh.actors.work.keyed_queue import KeyedQueue
from feedmesh.actors.work.mentions import iter_mentioned_names, starts_with_mention
from feedmesh.actors.work.task import TaskHandle, TaskOutcome, TaskSpec, make_error_outcome


@dataclass(frozen=True, slots=True)
class InboundMessage:
    channel: str
    id: str
    chat_id: str
    sender: str | None
    text: str
    caller: str
    calling_task_id: str | None = None  # set if a running task sent it


@dataclass(frozen=True, slots=True)
class RoutingResult:
    """The agent that handled an inbound message and its outcome, or the reason for dropping the message."""

    root_id: str
    agent_id: str | None = None
    outcome: TaskOutcome | None = None
    drop_reason: str | None = None
    is_duplicate: bool = False


class MessageRouter:
    """Starts one task for each inbound message, in the order of arrival within a chat."""

    def __init__(self, context: WorkContext, dispatch: TaskDispatcher) -> None:
        self._bus = context.bus
        self._store = context.store
        self._dispatch = dispatch
        self._settings = context.settings
        self._chat_locks = KeyedQueue()  # held until the task is submitted

    async def handle_message(self, message: InboundMessage) -> RoutingResult:
        key = self._settings().node.name, message.channel, message.chat_id, message.id
        task_id = sha256(repr(key).encode()).hexdigest()[:32]
        spec = TaskSpec(
            "",
            message.text,
            message.channel,
            message.chat_id,
            is_ordered=True,
            caller=message.caller,
            task_id=task_id,
        )
        async with self._chat_locks.hold_keys((message.channel, message.chat_id)):
            existing = await self._find_existing_task(task_id, spec)
            handle = existing or await self._start_task(message, spec, task_id)
        if isinstance(handle, RoutingResult):
            return handle
        outcome, agent_id = await handle.wait_for_outcome(), handle.spec.agent_id
        if handle.peer and (outcome.status == "ok" or outcome.task_id):
            await self._save_forward_outcome(handle, handle.peer)
        if outcome.status == "ok" and not outcome.queued and not existing:
            reply = ChannelMessage(message.channel, "out", message.chat_id, None, agent_id, message.id)
            with lineage.use_lineage(lineage.Lineage(handle.root_id, handle.parent_id)):
                self._bus.emit_internal(reply)
        return RoutingResult(handle.root_id, agent_id, outcome, is_duplicate=bool(existing))

    async def _find_existing_task(self, task_id: str, spec: TaskSpec) -> TaskHandle | RoutingResult | None:
        if handle := await self._dispatch.find_task(task_id):
            return handle
        forward = await forwards.find_message_forward(self._store, task_id)
        if forward is None:
            return None
        if forward.content is None:  # No result arrived, so ask the same peer with the same idempotency key.
            with lineage.use_lineage(lineage.Lineage(forward.root_id, forward.parent_id)):
                return self._dispatch.submit_task(replace(spec, agent_id=forward.agent_id), forward.peer)
        outcome = make_error_outcome(forward.error) if forward.error else TaskOutcome("ok", forward.content)
        return RoutingResult(forward.root_id, forward.agent_id, outcome, is_duplicate=True)

    async def _start_task(
        self, message: InboundMessage, spec: TaskSpec, task_id: str
    ) -> TaskHandle | RoutingResult:
        bus, channel, chat_id = self._bus, message.channel, message.chat_id
        with lineage.new_root():
            inbound_event = bus.emit_internal(
                ChannelMessage(channel, "in", chat_id, message.sender, message_id=message.id)
            )
        with lineage.use_parent(inbound_event):
            routed = self._route_message(spec)
            if isinstance(routed, str):
                bus.emit_internal(MessageDropped(channel, chat_id, message.id, routed))
                return RoutingResult(inbound_event.root_id, drop_reason=routed)
            matched = bus.emit_internal(MessageMatched(channel, chat_id, message.id, routed.agent_id))
        if peer := self._dispatch.select_peer(routed):
            forward = MessageForward(task_id, peer, routed.agent_id, matched.root_id, matched.id)
            await self._store.write(forwards.build_message_forward_upsert(forward))
        with lineage.use_parent(matched):
            return self._dispatch.submit_task(routed, peer, message.calling_task_id)

    async def _save_forward_outcome(self, handle: TaskHandle, peer: str) -> None:
        forward = MessageForward(
            *(handle.task_id, peer, handle.spec.agent_id, handle.root_id, handle.parent_id),
            *(handle.outcome.content, handle.outcome.error),
        )
        with suppress(StoreError):  # A redelivery then asks the peer for the outcome.
            await self._store.write(forwards.build_message_forward_upsert(forward))

    def _route_message(self, spec: TaskSpec) -> TaskSpec | str:
        """Return `spec` with its agent, or the reason to drop the message.

        The reason is published, so it must not include any of `spec.message`.
        """
        if not spec.message.strip():
            return "it is empty"
        for name in iter_mentioned_names(spec.message):
            if self._dispatch.can_dispatch(routed := replace(spec, agent_id=name)):
                return routed
        if starts_with_mention(spec.message):
            return "it is addressed to an unknown agent"
        if (default_agent := self._settings().node.default_agent) is None:
            return "it mentions no agent, and the node has no defaultAgent"
        routed = replace(spec, agent_id=default_agent)
        return routed if self._dispatch.can_dispatch(routed) else "the default agent is not available"
