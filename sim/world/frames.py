"""The handler of `injectFrame`: it adds one frame to a follower's open stream, as a faulty proxy would."""

import msgspec
import trio

from feedmesh.sim.scenario import steps
from feedmesh.sim.trace import records
from feedmesh.sim.trace.records import Link
from feedmesh.sim.trace.views.frames import iter_frames
from feedmesh.sim.world.context import StepContext
from feedmesh.sim.world.faults import resolve_links
from feedmesh.sim.world.interface import StepError
from feedmesh.transport.memory.connection import MemoryConnection

# Twice the limit of a frame.
_OVERSIZED_BYTES = 128 * 1024
# `repeated` chooses among this many of the stream's most recent events.
_MAX_REPEAT_DISTANCE = 100
# A real node's write can reach the link in several chunks.
_FRAME_END_POLL_S = 0.01
_MAX_FRAME_END_POLLS = 500


async def run_inject_frame(step: steps.InjectFrame, context: StepContext) -> None:
    world = context.run.world
    await world.wait_until_idle()
    for link in resolve_links(step, context.run):
        stream = await _wait_for_frame_end(context, link)
        if stream and (frame := _build_frame(step.frame, stream, context)):
            kind = step.frame if step.frame in steps.FRAME_KINDS else "literal"
            world.add_record(records.Injected(world.now(), link, stream.call.id, kind, frame))
            stream.write(frame.encode())
        elif not step.optional:
            problem = "has carried no event to repeat" if stream else "is not open"
            raise StepError(f"the feed that {link[0]} reads from {link[1]} {problem}")


async def _wait_for_frame_end(context: StepContext, link: Link) -> MemoryConnection | None:
    """Return the feed stream on `link` once it is between two frames, or `None` if there is no such stream."""
    for _ in range(_MAX_FRAME_END_POLLS):
        stream = _find_feed_stream(context, link)
        if not stream or stream.last_write.endswith((b"\n\n", b"\r\n\r\n")):
            return stream
        await trio.sleep(_FRAME_END_POLL_S)
    return None


def _find_feed_stream(context: StepContext, link: Link) -> MemoryConnection | None:
    for connection in reversed(context.run.world.get_connections(link)):
        call = connection.call
        is_feed = "x-agentx-feed" in call.response_headers and "origin=local" in call.query
        if is_feed and connection.last_write and connection.server_open and connection.client_open:
            return connection
    return None


def _build_frame(kind_or_text: str, stream: MemoryConnection, context: StepContext) -> str | None:
    match kind_or_text:
        case "malformed":
            data = f'{{"id": "{context.marker}", "node": '
        case "oversized":
            data = "x" * _OVERSIZED_BYTES
        case "foreign":
            at = context.run.format_wall_time(stream.call.target, 0).replace("+00:00", "Z")
            fields = {"id": context.marker, "node": "foreign-node", "kind": "status", "type": "status"}
            data = msgspec.json.encode(fields | {"at": at, "summary": "injected"}).decode()
        case "repeated":
            trace, call_id = context.run.world.get_trace(), stream.call.id
            injected = {
                r.frame.encode() for r in trace if type(r) is records.Injected and r.kind != "repeated"
            }
            chunks = (
                r for r in trace if type(r) is records.Wrote and r.call == call_id and r.data not in injected
            )
            texts = [frame.text for frame in iter_frames(chunks) if frame.fields.get(b"event") == b"envelope"]
            return context.run.rng.choice(texts[-_MAX_REPEAT_DISTANCE:]).decode() + "\n\n" if texts else None
        case _:
            return kind_or_text.rstrip("\n") + "\n\n"
    return f"event: envelope\ndata: {data}\n\n"
