"""Handlers for the steps that send requests to a node. They use only the node's public routes."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import trio

from feedmesh.actors.events.envelope import Envelope, normalize_summary
from feedmesh.sim.scenario import steps
from feedmesh.sim.scenario.dump import format_flow_yaml
from feedmesh.sim.scenario.references import LABEL_PLACEHOLDER
from feedmesh.sim.trace import PRIVATE_MARKER
from feedmesh.sim.trace.event_data import find_peer_name, get_event_data
from feedmesh.sim.world.context import ExpectationError, StepContext
from feedmesh.sim.world.interface import StepError

# This many events of the maximum size still fit in one request.
_BATCH_SIZE = 4000
_BATCH_SIZE_WITH_DATA = 200
# Roughly the time that a real node needs for one batch. With no delay, a large burst would overflow the
# backlog of every follower.
_BATCH_INTERVAL_S = 0.05
# A queued task has no event yet, so a request that has not failed after this long counts as accepted.
_ACCEPTED_AFTER_S = 5
_MAX_RESPONSE_CHARS_SHOWN = 300
# A step that refers to earlier work does not fail if that work has ended, or a fault has dropped it.
_ENDED_STATUSES = (404, 409)


async def run_publish(step: steps.Publish, context: StepContext) -> None:
    run, node = context.run, context.node
    # For a command with no publish route the events are announcements, which take one request each.
    is_external = run.setups[node].command is not None and step.kind == step.type == "announce"
    max_batch_size = _BATCH_SIZE if step.data is None else _BATCH_SIZE_WITH_DATA
    batch_size = 1 if step.every_s or is_external else max_batch_size
    common_fields = _drop_none_values(kind=step.kind, type=step.type, agentId=step.agent, data=step.data)
    summary = None if step.summary is None else normalize_summary(step.summary)
    last_id = None
    for published_count in range(0, step.count, batch_size):
        if published_count and (step.every_s or not is_external):
            await trio.sleep(step.every_s or _BATCH_INTERVAL_S)
        first_number = run.published_counts[node] + 1
        run.published_counts[node] += min(batch_size, step.count - published_count)
        texts = [
            f"event {n}" if summary is None else summary
            for n in range(first_number, run.published_counts[node] + 1)
        ]
        if is_external:
            response = await run.request_json(node, "POST", "/mesh/announce", {"text": texts[0]})
            last_id = response["event"]["id"]
        else:
            events = [{**common_fields, "summary": text} for text in texts]
            response = await run.request_json(node, "POST", "/events/publish", {"events": events})
            last_id = response["ids"][-1]
    context.step_label.event_predicate = lambda event: event.id == last_id


async def run_announce(step: steps.Announce, context: StepContext) -> None:
    text = f"a note from {context.node}" if step.text is None else step.text
    response = await context.run.request_json(
        context.node, "POST", "/mesh/announce", _drop_none_values(text=text, by=step.by)
    )
    context.step_label.event_predicate = lambda event: event.id == response["event"]["id"]


async def run_send(step: steps.Send, context: StepContext) -> None:
    run, peer = context.run, step.peer
    name = run.setups[context.node].settings.node.name

    def is_step_event(event: Envelope) -> bool:
        if event.node != name or event.agent_id != step.agent:
            return False
        if event.type == "task:started":
            return get_event_data(event).get("chatId") == context.marker
        # A `forward` event does not contain the step marker, so each step claims the first unclaimed one.
        if peer and find_peer_name(event, tuple(run.setups)) not in (peer, None):
            return False
        new_forward = event.type == "forward" and event.parent_id is None
        return new_forward and run.forward_markers.setdefault(event.id, context.marker) == context.marker

    message = f"{PRIVATE_MARKER} task" if step.message is None else step.message
    task_context = {"channel": "sim", "chatId": context.marker}
    body = _drop_none_values(peer=peer, agent=step.agent, message=message, context=task_context)
    if step.label:  # Choose the task's id, since a queued task has no event that contains it.
        body["idempotencyKey"] = task_id = f"{context.marker}-task"
        context.step_label.cancel_path = f"/tasks/{_quote_path_segment(task_id)}/cancel"
    await _submit_work(context, "/mesh/task" if peer else "/task", body, is_step_event)


async def run_message(step: steps.Message, context: StepContext) -> None:
    text = f"{PRIVATE_MARKER} message" if step.text is None else step.text
    message_id = step.id or context.marker
    body = {
        "id": message_id,
        "chatId": message_id,
        "text": f"@{step.agent} {text}" if step.agent else text,
    }
    path = f"/channels/{_quote_path_segment(step.channel)}/messages"
    # A redelivery has no event, and its status is 500 if the first delivery's task failed.
    allowed_statuses = (500,) if step.id else ()
    await _submit_work(
        context, path, body, lambda event: event.type == "in" and event.ref == message_id, allowed_statuses
    )


async def _submit_work(
    context: StepContext,
    path: str,
    body: object,
    is_step_event: Callable[[Envelope], bool],
    allowed_statuses: tuple[int, ...] = (),
) -> None:
    """POST `body` to `path`, and return once the node has accepted the work, without waiting for its result."""
    run = context.run
    run.require_running(context.node)
    context.step_label.event_predicate = is_step_event
    request_error: StepError | None = None
    wait_scope = trio.CancelScope()

    async def send_request() -> None:
        nonlocal request_error
        try:
            await run.request_json(context.node, "POST", path, body, allowed_statuses=allowed_statuses)
        except StepError as error:
            request_error = error
        wait_scope.cancel()

    run.request_nursery.start_soon(send_request)
    with wait_scope:
        await run.wait_until(
            lambda: context.step_label.find_event(run.event_index), context.node, _ACCEPTED_AFTER_S
        )
    if request_error and not context.step_label.find_event(run.event_index):
        raise request_error


async def run_workflow(step: steps.Run, context: StepContext) -> None:
    path = f"/workflows/{_quote_path_segment(step.workflow)}/runs"
    response = await context.run.request_json(
        context.node, "POST", path, {"input": step.input} if step.input else {}
    )
    context.step_label.event_predicate = lambda event: event.kind == "run" and event.ref == response["runId"]
    context.step_label.cancel_path = f"/runs/{response['runId']}/cancel"


async def run_signal(step: steps.Signal, context: StepContext) -> None:
    path, body = (
        f"/api/workflows/signal/{_quote_path_segment(step.name)}",
        _drop_none_values(payload=step.payload or None),
    )
    if step.run is None:
        await context.run.request_json(context.node, "POST", path, body)
    elif created := context.run.find_labelled_event(step.run, context.node):
        await context.run.request_json(
            context.node, "POST", path, body | {"runId": created.ref}, allowed_statuses=_ENDED_STATUSES
        )
    name = context.run.setups[context.node].settings.node.name
    context.step_label.event_predicate = lambda event: event.kind == "signal" and event.node == name


async def run_submit_or_cancel(step: steps.Submit | steps.Cancel, context: StepContext) -> None:
    run = context.run
    # After I/O errors, a history dispatches the events of an accepted run only when it retries its commit.
    find_created = partial(run.find_labelled_event, step.run, context.node)
    await run.wait_until(find_created, context.node, _ACCEPTED_AFTER_S)
    if not (created := find_created()):
        raise StepError(f"the run `{step.run}` has not started")
    task_id = None
    for _, event in run.event_index.iter_events(
        context.node, run.get_step_labels(step.run, context.node)[-1].started_at
    ):
        if (event.kind, event.type) == ("task", "created") and get_event_data(event).get(
            "runId"
        ) == created.ref:
            task_id = event.ref
    if task_id is None:
        raise StepError(f"the run `{step.run}` has not reached a user task on {context.node}")
    body = _drop_none_values(by=step.by, values=step.values or None) if isinstance(step, steps.Submit) else {}
    await run.request_json(
        context.node, "POST", f"/user-tasks/{_quote_path_segment(task_id)}/{step.verb}", body
    )
    context.step_label.event_predicate = lambda event: event.ref == task_id


async def run_cancel_work(step: steps.CancelWork, context: StepContext) -> None:
    for step_label in context.run.get_step_labels(step.target, context.node):
        if path := step_label.cancel_path:
            await context.run.request_json(context.node, "POST", path, {}, allowed_statuses=_ENDED_STATUSES)


async def run_remind(step: steps.Remind, context: StepContext) -> None:
    due = context.run.format_wall_time(context.node, step.in_s)
    body = {"id": context.marker, "title": step.title or "a reminder", "agent": step.agent, "due": due}
    await context.run.request_json(context.node, "POST", "/reminders", body)
    context.step_label.cancel_path = f"/reminders/{_quote_path_segment(context.marker)}/cancel"


async def run_pull(step: steps.Pull, context: StepContext) -> None:
    reader = context.node, step.agent
    query = urlencode(_drop_none_values(since=context.run.pull_cursors.get(reader), limit=step.limit))
    path = f"/agents/{_quote_path_segment(step.agent)}/events?{query}".removesuffix("?")
    if cursor := (await context.run.request_json(context.node, "GET", path)).get("next"):
        context.run.pull_cursors[reader] = cursor


async def run_audit(step: steps.Audit, context: StepContext) -> None:
    run, node = context.run, context.node
    common_fields = _drop_none_values(
        category="skill", event=step.event, source="cli", agentId=step.agent, taskId=context.marker
    )
    # Number the entries, so that a duplicate of one cannot mask the loss of another.
    events = [
        {**common_fields, "numericValue": n, "data": {"note": PRIVATE_MARKER}} for n in range(step.count)
    ]
    write = partial(run.request_json, node, "POST", "/api/events/batch", {"events": events}, audit=True)
    await (_crash_during_write(write, context) if step.crash else write())
    name = run.setups[node].settings.node.name
    context.step_label.event_predicate = lambda event: (
        (event.node, event.kind, event.type) == (name, "audit", step.event)
    )


async def _crash_during_write(write: Callable[[], Awaitable[object]], context: StepContext) -> None:
    """Start `write`, and crash the node either just before or just after the commit.

    The simulated commit and the crash both wait until all tasks are blocked, so the seed decides their order.
    """

    async def write_ignoring_errors() -> None:
        with suppress(StepError):
            await write()

    run = context.run
    async with run.lifecycle_locks[context.node]:
        await run.world.wait_until_idle()
        run.require_running(context.node)
        run.request_nursery.start_soon(write_ignoring_errors)
        await run.world.wait_all_tasks_blocked()
        await run.world.stop_node(context.node, crash=True)


async def run_request(step: steps.Request, context: StepContext) -> None:
    run, node = context.run, context.node
    settings = run.setups[node].settings
    tokens = {steps.MESH_TOKEN: settings.auth.token, steps.API_KEY: settings.audit.api_key, "none": None}
    method = step.method or ("GET" if step.body is None else "POST")
    path = LABEL_PLACEHOLDER.sub(lambda it: _quote_path_segment(_resolve_placeholder(it, context)), step.path)
    body = step.body
    if isinstance(body, dict):
        body = {key: _resolve_body_value(value, context) for key, value in body.items()}
    token = tokens.get(step.token or "none", step.token)
    response = await run.send_request(step.from_ or node, node, method, path, body, token)
    if (response.status != step.status) if step.status else (response.status >= 300):
        raise ExpectationError(
            f"status {step.status or '2xx'} from {method} {step.path}", f"the status was {response}"
        )
    context.step_label.response = response.parse_json() if step.label else None
    text = response.body.decode(errors="replace")
    if step.answer is not None and not _contains(
        text if isinstance(step.answer, str) else response.parse_json(), step.answer
    ):
        excerpt = text if len(text) <= _MAX_RESPONSE_CHARS_SHOWN else text[:_MAX_RESPONSE_CHARS_SHOWN] + "…"
        raise ExpectationError(
            f"{format_flow_yaml(step.answer)} in the response to {method} {step.path}",
            f"the body was {excerpt}",
        )


def _contains(actual: Any, expected: Any) -> bool:
    """Return whether the JSON value `actual` matches the pattern `expected`.

    A mapping may have extra keys, and a string matches by substring. Lists must have the same length and match
    item by item. `null` matches a missing key.
    """
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(
            _contains(actual.get(k), item) for k, item in expected.items()
        )
    if isinstance(expected, list):
        return (
            isinstance(actual, list)
            and len(actual) == len(expected)
            and all(map(_contains, actual, expected, strict=True))
        )
    if isinstance(expected, str):
        return isinstance(actual, str) and expected in actual
    return bool(actual == expected)


def _resolve_body_value(value: object, context: StepContext) -> object:
    placeholder = LABEL_PLACEHOLDER.fullmatch(value) if isinstance(value, str) else None
    is_label = placeholder and placeholder[1] in context.run.labels
    return _resolve_placeholder(placeholder, context) if placeholder and is_label else value


def _resolve_placeholder(placeholder: re.Match[str], context: StepContext) -> str:
    label, field_name, pointer = placeholder[1], placeholder[2] or "id", placeholder[3]
    if pointer:
        try:
            found: Any = context.run.get_step_labels(label, context.node)[-1].response
            for key in pointer.split("/"):
                found = found[int(key) if isinstance(found, list) else key]
        except LookupError, TypeError, ValueError:
            raise StepError(f"the response of the step `{label}` has no `{pointer}`") from None
        return str(found)
    event = context.run.require_labelled_event(label, context.node)
    if (value := getattr(event, field_name)) is None:
        raise StepError(f"the event of the step `{label}` has no `{field_name}`")
    return str(value)


def _drop_none_values(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _quote_path_segment(name: str) -> str:
    return quote(name, safe="")
