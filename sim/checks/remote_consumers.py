"""Checks that a node returns the cursor that a remote consumer last stored, across restarts.

`reader-complete` verifies the stream from that cursor. Together they give each event at least once.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from feedmesh.sim.checks.results import CheckContext, CheckFailure
from feedmesh.sim.checks.served import is_checkable
from feedmesh.sim.trace.views import Call, TraceView

CONSUMER_PATH = "/consumers/"


def check_remote_consumers(context: CheckContext) -> Iterator[CheckFailure]:
    calls_by_consumer: dict[tuple[str, str], list[Call]] = defaultdict(list)  # by node and name
    for call in context.view.calls.values():
        if call.opened.path.startswith(CONSUMER_PATH) and is_checkable(call):
            calls_by_consumer[call.opened.target, call.opened.path.split("/")[2]].append(call)
    for (_, name), calls in calls_by_consumer.items():
        writes = [call for call in calls if call.opened.method != "GET"]
        for read in calls:
            if read.opened.method == "GET" and (message := _find_error(context.view, read, writes)):
                assert read.server
                evidence = (read.opened, read.response_sent)
                yield CheckFailure(
                    read.server, _get_end_time(read), f"its consumer {name} {message}", evidence
                )


def _find_error(view: TraceView, read: Call, writes: list[Call]) -> str | None:
    """Describe the violation, unless `read` returned the result of a write that can have been the last one."""
    assert read.server
    response, storage = read.parse_response_body(), view.machines[read.server.node].storage
    if read.status != 404 and response.get("type") != "remote":
        return None
    durable_writes = (
        write
        for write in writes
        if write.succeeded
        and _get_end_time(write) + view.tolerance_s < _get_start_time(read)
        and not storage.is_rolled_back(_get_end_time(write), _get_end_time(read))
    )
    last_write = max(durable_writes, key=_get_start_time, default=None)
    superseded_before = _get_start_time(last_write) - view.tolerance_s if last_write else -math.inf
    allowed_cursors: list[object] = [] if last_write else [None]
    for write in writes:
        if _get_start_time(write) <= _get_end_time(read) and _get_end_time(write) >= superseded_before:
            cursor = write.parse_request_body().get("cursor")
            if write.opened.method == "POST" or cursor in ("start", "now"):  # The node chooses the cursor.
                if not write.succeeded:
                    return None
                cursor = write.parse_response_body().get("cursor")
            allowed_cursors.append(cursor)
    if (cursor := response.get("cursor")) in allowed_cursors:
        return None
    return (
        f"has {f'the cursor {cursor}' if cursor else 'no cursor'}, although {allowed_cursors[-1]} was stored"
    )


def _get_start_time(call: Call) -> float:
    assert call.handled
    return call.handled.t


def _get_end_time(call: Call) -> float:
    """Return the time until which `call` can take effect. Without a response, that is the end of its process."""
    assert call.server
    return call.response_sent.t if call.response_sent else call.server.end
