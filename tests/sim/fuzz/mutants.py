"""Mutants: bugs that are patched into the real node. The fuzzer must detect each one.

A replacement function receives the original function, followed by the arguments of the call.
"""

import dataclasses
import math
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import NamedTuple
from unittest import mock

import trio
from msgspec.structs import replace

from feedmesh.actors import feed
from feedmesh.actors.events import lineage
from feedmesh.actors.feed import GapReason, Timer
from feedmesh.actors.feed.link import LinkEvent
from feedmesh.actors.history.pages import merge_as_lost
from feedmesh.actors.store.store import Store
from feedmesh.actors.work.runs import StepResult


class Mutant(NamedTuple):
    """A patch of the function `target` that makes the node violate `guarantee`."""

    guarantee: str
    target: str
    replacement: Callable
    extra_patches: tuple[tuple[str, object], ...]  # `(target, value)` pairs for `mock.patch`

    @contextmanager
    def apply_patches(self):
        original = resolve_name(self.target)
        with ExitStack() as patches:
            patches.enter_context(
                mock.patch(self.target, lambda *a, **k: self.replacement(original, *a, **k))
            )
            for target, value in self.extra_patches:
                patches.enter_context(mock.patch(target, value))
            yield


MUTANTS: dict[str, Mutant] = {}


def register_mutant(guarantee, target, *extra_patches):
    def register(replacement):
        MUTANTS[replacement.__name__.replace("_", " ")] = Mutant(
            guarantee, f"feedmesh.actors.{target}", replacement, extra_patches
        )

    return register


def register_effect_mutant(guarantee):
    """Register a function that returns the effects to perform in place of one effect of `feed.apply_input`."""

    def register(rewrite_effect):
        def apply_input(original, state, follower_input):
            state, effects = original(state, follower_input)
            return state, tuple(new for effect in effects for new in rewrite_effect(effect))

        apply_input.__name__ = rewrite_effect.__name__
        register_mutant(guarantee, "feed.apply_input")(apply_input)

    return register


@register_mutant("once", "ring.Ring.resolve_cursor")
def move_cursor_back(original, ring, text, event_filter):
    cursor = original(ring, text, event_filter)
    return type(cursor)(cursor.boot, max(0, cursor.position - 1))


@register_mutant("once", "feed.agentx_catch_up.deliver_stream")
def skip_deduplication(original, state, frames):
    return original(feed.update_attempt(state, page_ids=frozenset()), frames)


@register_mutant("once", "mesh.position_store.PositionStore.load")
async def skip_cursor_load(_original, _position_store):
    pass


@register_mutant(
    "once",
    "mesh.position_store.PositionStore.run",
    ("feedmesh.actors.mesh.position_store.SAVE_INTERVAL_S", 3),
)
def delay_cursor_save(original, position_store):
    return original(position_store)


@register_mutant("once", "node.Node._begin_shutdown")
def skip_cursor_save_on_stop(original, node):
    node.peers.position_store.save_positions = mock.AsyncMock()
    original(node)


@register_mutant("no-silent-loss", "feed.apply_input")
def deliver_before_first_cursor_is_saved(original, state, follower_input):
    if isinstance(follower_input, feed.FollowerStarted):  # Otherwise a gap would report the loss.
        follower_input = replace(follower_input, is_contact_uncertain=False)
    state, effects = original(state, follower_input)
    match effects:
        case [feed.CommitPosition(position, feed.CommitMode.SYNC)] if position:
            state, effects = original(state, feed.PositionCommitted())
            return state, (feed.CommitPosition(position, feed.CommitMode.ASYNC), *effects)
    return state, effects


@register_effect_mutant("in-order")
def reverse_batches(effect):
    return [feed.DeliverEvents(effect.events[::-1]) if isinstance(effect, feed.DeliverEvents) else effect]


@register_mutant("no-relay", "server.routes.streams.parse_filter")
def relay_remote_events(original, node, request):
    request.query = {name: value for name, value in request.query.items() if name != "origin"}
    return original(node, request)


@register_mutant("no-relay", "server.routes.streams.parse_filter")
def send_skipped_types(original, node, request):
    request.query = {name: value for name, value in request.query.items() if name != "skip"}
    return original(node, request)


@register_mutant("no-silent-loss", "ring.Ring.resolve_cursor")
def move_cursor_forward(original, ring, text, event_filter):
    cursor = original(ring, text, event_filter)
    is_resumed = text not in (None, "start", "boot") and cursor.boot == ring.boot
    return type(cursor)(cursor.boot, min(ring.position, cursor.position + 1)) if is_resumed else cursor


@register_mutant("no-silent-loss", "events.evictions.EvictionTracker.has_match_after")
def drop_gap(_original, *_):
    return False


@register_mutant("no-silent-loss", "events.evictions.EvictionTracker.has_match_after")
def drop_single_event_gap(original, evictions, position, *filter_arguments):
    return original(evictions, position + 1, *filter_arguments)


@register_effect_mutant("no-silent-loss")
def drop_restart_gap(effect):
    return [] if isinstance(effect, feed.EmitGap) and effect.reason is GapReason.RESTARTED else [effect]


@register_effect_mutant("no-silent-loss")
def drop_unknown_gap(effect):
    return [] if isinstance(effect, feed.EmitGap) and effect.reason is GapReason.UNKNOWN else [effect]


@register_mutant("no-false-gap", "feed.agentx_catch_up.find_gap")
def discard_anchor(original, state, *, is_anchor_retained):
    return original(state, is_anchor_retained=False)


@register_mutant("full-catch-up", "feed.apply_input")
def cap_catch_up(original, state, follower_input):
    match follower_input:
        case feed.ResponseReceived(feed.RecentPage(frames, has_gap)):
            follower_input = feed.ResponseReceived(feed.RecentPage(frames[-4:], has_gap))
    return original(state, follower_input)


@register_mutant("no-false-gap", "events.evictions.EvictionTracker.has_match_after")
def emit_gap_for_filtered_events(_original, evictions, position, *_):
    return position < evictions.newest_position


@register_mutant("down-up-alternate", "feed.link.apply_link_event")
def emit_down_on_every_failure(original, state, event, reason=""):
    if event is LinkEvent.FAILED:
        state = replace(state, is_down_emitted=False)
    return original(state, event, reason)


@register_effect_mutant("down-is-said")
def disable_idle_timeout(effect):
    return [feed.StopTimeout() if effect == feed.StartTimer(Timer.IDLE) else effect]


@register_mutant("down-is-said", "mesh.feed_stream.describe_status")
def omit_down_reason(_original, _status):
    return "request failed"


@register_mutant(
    "quiet-is-not-down",
    "feed.apply_input",
    ("feedmesh.actors.readers.ReaderRegistry.send_heartbeats", mock.Mock()),
)
def treat_idle_stream_as_outage(original, state, follower_input):
    match follower_input:
        case feed.TimeoutExpired(Timer.IDLE, reason):
            follower_input = feed.ProtocolViolated(reason)
    return original(state, follower_input)


@register_mutant("recovers", "mesh.feed_driver.get_retry_delay_s")
def remove_backoff_cap(original, timer, backoff_count, settings, jitter):
    return original(timer, 2 * backoff_count, replace(settings, backoff_max_s=3600), jitter)


@register_mutant("old-peer-quiet", "feed.follower.apply_link_event")
def treat_old_peer_as_down(original, state, event, reason=""):
    return original(state, LinkEvent.FAILED if event is LinkEvent.LEGACY_STREAM else event, reason)


@register_mutant("old-peer-quiet", "mesh.feed_driver.get_retry_delay_s")
def stop_retrying_old_peer(original, timer, *arguments):
    return math.inf if timer is Timer.OLD_PEER_RETRY else original(timer, *arguments)


@register_mutant("root-kept", "work.workflows._use_run_lineage")
def lose_root_in_workflow_run(_original, _run):
    return lineage.new_root()


@register_mutant("root-kept", "work.forwarding._post_task")
def lose_root_in_forward(original, peer, peer_client, body):
    return original(peer, peer_client, {**body, "rootId": "another"})


@register_mutant("nothing-private", "events.payloads.TaskCompleted.build_draft")
def leak_error_in_summary(original, completed):
    draft = original(completed)
    return replace(draft, summary=f"{draft.summary}: {completed.error}") if completed.error else draft


@register_mutant("wake-once", "work.wakes.WakeScheduler._find_rule_under_limit")
def disable_hourly_limit(_original, _wakes, rules):
    return rules[0]


@register_mutant("wake-once", "store.wake_records.has_record")
async def ignore_wake_records(_original, *_):
    return False


@register_mutant("pull-once", "server.routes.agents.pull_events")
async def hide_gap_in_pull(original, *arguments):
    return replace(await original(*arguments), gap=False)


async def _run_with_delayed_commits(store, run=Store.run):
    commit = store._database.commit

    async def commit_after_delay(transactions):
        await trio.sleep(0.05)
        return await commit(transactions)

    store._database = mock.Mock(wraps=store._database, commit=commit_after_delay)
    await run(store)


@register_mutant(
    "durable", "store.store.Store.write", ("feedmesh.actors.store.store.Store.run", _run_with_delayed_commits)
)
async def acknowledge_before_commit(_original, store, *transaction):
    await store._enqueue_write(transaction)


@register_mutant("durable", "store.audit.log.AuditLog.append")
async def commit_batch_in_parts(original, log, entries, root_on_bus):
    return [stored for entry in entries for stored in await original(log, [entry], root_on_bus)]


@register_mutant("token-needed", "server.access._is_local_request")
def treat_all_clients_as_local(_original, _request):
    return True


def map_events(effect, function):
    is_delivery = isinstance(effect, feed.DeliverEvents)
    return feed.DeliverEvents(tuple(map(function, effect.events))) if is_delivery else effect


@register_effect_mutant("same-content")
def garble_summary_and_time(effect):
    at = "2000-01-01T00:00:00.000Z"
    return [map_events(effect, lambda event: replace(event, summary=event.summary[::-1], at=at))]


@register_effect_mutant("same-content")
def drop_peer_data(effect):
    return [map_events(effect, lambda event: replace(event, data=None))]


@register_effect_mutant("same-content")
def invent_events(effect):
    if not isinstance(effect, feed.DeliverEvents):
        return [effect]
    return [effect, feed.DeliverEvents((replace(effect.events[0], id=f"copy-{effect.events[0].id}"),))]


@register_mutant("no-silent-loss", "events.sse.SseParser.feed")
def drop_split_frames(original, parser, chunk):
    frames = original(parser, chunk)
    parser._buffer.clear()
    return frames


@register_mutant("live-delivery", "readers.ReaderRegistry.broadcast_batch")
def disable_live_delivery(_original, *_):
    pass


@register_mutant("live-delivery", "readers.ReaderRegistry.send_heartbeats")
def disable_heartbeats(_original, *_):
    pass


@register_mutant("pull-complete", "server.routes.agents.pull_events")
async def return_empty_pull_with_gap(original, *arguments):
    return replace(await original(*arguments), events=[], gap=True)


@register_mutant("wake-when-due", "work.wakes.WakeScheduler._handle_events")
def disable_wakes(_original, *_):
    pass


@register_mutant("reader-complete", "server.routes.streams.parse_stream_request")
def ignore_last_event_id(original, node, ring, readers, request):
    request.headers = {name: value for name, value in request.headers.items() if name != "last-event-id"}
    return original(node, ring, readers, request)


@register_mutant("reader-complete", "readers.ReaderRegistry._disconnect_reader")
def omit_backlog_limit(_original, _registry, _backlog):
    pass


@register_mutant("recent-complete", "ring.Ring.get_recent")
def report_gap_in_every_recent_page(original, *arguments):
    return replace(original(*arguments), gap=True)


@register_mutant("once", "mesh.duplicates.DuplicateFilter.drop_duplicates")
def accept_repeated_frames(_original, _duplicate_filter, items, _get_id):
    return items


@register_mutant("recent-complete", "ring.Ring.find_position")
def ignore_peer_event_ids(original, ring, since):
    return original(ring, since) if "." in since else ring.own.find_position(since)


@register_mutant("run-in-order", "work.workflows.WorkflowEngine._execute_step")
async def skip_waiting_steps(original, engine, live_run, step, **keywords):
    if step.status == "waiting" and step.action != "userTask":
        return StepResult("ok")
    return await original(engine, live_run, step, **keywords)


@register_mutant("task-once", "work.forwarding._post_task")
async def omit_idempotency_key(original, peer, peer_client, body):
    return await original(peer, peer_client, body | {"idempotencyKey": None})


@register_mutant("task-once", "work.channels.sha256")
def run_redelivered_message(original, key):
    return original(key + str(trio.current_time()).encode())


@register_mutant("no-late-start", "work.task.TaskHandle.cancel")
def ignore_cancellation(_original, _handle):
    pass


@register_mutant("no-late-start", "work.dispatch.TaskDispatcher.submit_task")
def ignore_deadline_of_forward(original, dispatcher, spec, *arguments):
    return original(
        dispatcher, dataclasses.replace(spec, deadline=math.inf) if spec.via else spec, *arguments
    )


@register_mutant("history-complete", "history.writer.HistoryWriter._try_commit")
async def acknowledge_peer_events_without_storing(original, writer, pages, statements):
    return await original(
        writer, [page if page.is_own else merge_as_lost([page]) for page in pages], statements
    )


@register_mutant("history-complete", "history.writer.HistoryWriter._try_delete_marker")
async def keep_marker_after_failed_commit(_original, _writer):
    return True


@register_mutant("no-false-gap", "history.writer.HistoryWriter.start_boot")
async def report_gap_after_every_restart(original, writer, boot):
    await writer._runtime.history_marker.delete()
    await original(writer, boot)


@register_mutant("full-catch-up", "history.reader.HistoryReader.read_stored_page")
async def report_stored_events_as_evicted(original, reader, *arguments):
    page = await original(reader, *arguments)
    return (
        replace(page, gaps=[(GapReason.EVICTED, page.cursor)], batch=page.batch[:0]) if page.batch else page
    )


@register_mutant("once", "mesh.position_store.PositionStore.prepare_save")
def commit_cursor_one_batch_after_its_events(original, store):
    if not store._has_history:
        return original(store)
    late_save, store.late_save = getattr(store, "late_save", None), original(store)
    return late_save or store.late_save


@register_mutant("gap-reaches-readers", "events.gaps.UpstreamGaps.is_gap")
def filter_out_upstream_gaps(_original, _gaps, _event):
    return False


@register_mutant("consumer-once", "consumers.consumer.decode_state")
def forget_consumer_state(_original, _rows):
    return {}


@register_mutant("consumer-once", "consumers.consumer.Consumer._load_stored")
async def rewind_consumer_at_boot(original, consumer):
    start = consumer._reader.cursor
    is_stored = await original(consumer)
    consumer._seek_cursor(start)
    return is_stored


@register_mutant("consumer-once", "consumers.registry.ConsumerRegistry.save_remote_cursor")
async def store_only_first_remote_cursor(original, registry, name, cursor_text):
    if name in registry.records:
        registry.records[name] = replace(registry.records[name], cursor=cursor_text)
    else:
        await original(registry, name, cursor_text)


@register_mutant("reader-complete", "consumers.registry.ConsumerRegistry.save_remote_cursor")
def start_remote_consumer_at_newest_event(original, registry, name, cursor_text):
    return original(registry, name, "now" if cursor_text == "start" else cursor_text)


@register_mutant("reader-complete", "server.routes.websocket.WebSocketEncoder.__call__")
def omit_gap_on_websocket(original, encoder, page):
    return original(encoder, replace(page, gap=None))


@register_mutant("gap-reaches-readers", "server.routes.websocket.WebSocketEncoder.__call__")
def omit_upstream_gap_on_websocket(original, encoder, page):
    return original(encoder, replace(page, upstream_peer=None))


@register_mutant("reader-complete", "work.subscriptions.scan_events")
async def omit_eviction_in_digest(original, *arguments):
    return dataclasses.replace(await original(*arguments), has_evictions=False)


@register_mutant("gap-reaches-readers", "work.subscriptions.scan_events")
async def omit_upstream_gap_in_digest(original, *arguments):
    return dataclasses.replace(await original(*arguments), gap_peers={})


@register_mutant("gap-reaches-readers", "work.wakes._build_wake_message")
def omit_upstream_gap_in_wake(original, event, _gap_peers):
    return original(event, ())


@register_mutant("wake-when-due", "work.wakes.WakeScheduler._record_skip")
def count_skipped_wake_toward_limit(original, wakes, agent_id, reason):
    if reason == "already in this root":
        wakes._wake_times[agent_id, 0].extend(list(wakes._wake_times[agent_id, 0]))
    original(wakes, agent_id, reason)


@register_mutant("wake-when-due", "store.wake_records.read_pending_wakes")
async def forget_stored_wakes(_original, _store):
    return []
