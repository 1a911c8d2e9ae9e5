"""`feedmesh export`: send runs, forwards and tasks to a tracing backend."""

import logging
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

import click
import trio

from feedmesh import Gap
from feedmesh.actors.client.client import Client
from feedmesh.actors.client.responses import NodeError
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.settings.url import find_url_error
from feedmesh.cli.output import CommandError, InvalidInputError, json_option, print_diagnostic, print_result
from feedmesh.cli.remote import RemoteNode, node_options
from feedmesh.client_factory import connect
from feedmesh.otel.spans import RootSpans, Span
from feedmesh.otel.tracker import SpanTracker
lazy from feedmesh.otel.otlp import OtlpSender, compute_trace_id

# The delay before a failed export or read is repeated. The exporter has already retried for its own timeout.
_RETRY_DELAY_S = 5
# How often an idle exporter looks for expired forwards.
_IDLE_TIMEOUT_S = 60


@click.group()
def command() -> None:
    """Send runs, forwards and tasks to a tracing backend."""


@command.command("otlp")
@click.option("--endpoint", required=True, metavar="URL", help="An OTLP/HTTP receiver, usually on port 4318.")
@click.option("--root", metavar="ID", help="Export this root, and exit.")
@click.option("--consumer", metavar="NAME", help="Export continuously as this consumer. Default: otlp.")
@json_option
@node_options
def export_otlp(
    node: RemoteNode, endpoint: str, root: str | None, consumer: str | None, as_json: bool
) -> None:
    """Export each root as an OpenTelemetry trace: one --root, or all of them until stopped."""
    if root is not None and consumer is not None:
        raise InvalidInputError("pass either --root or --consumer, not both")
    if "" in (root, consumer):
        raise InvalidInputError("--root or --consumer is empty")
    if error_message := find_url_error(endpoint):
        raise InvalidInputError(f"invalid --endpoint: {error_message}")
    if urlsplit(endpoint).path in ("", "/"):
        endpoint = f"{endpoint.rstrip('/')}/v1/traces"
    try:
        sender = OtlpSender(endpoint)
    except ImportError:
        raise CommandError(
            "`feedmesh export otlp` requires the `otel` extra: pip install opentelemetry-exporter-otlp-proto-http"
        ) from None
    logging.getLogger("opentelemetry").addHandler(_DiagnosticHandler(logging.WARNING))

    async def run_export() -> None:
        address = node.address
        async with connect(address.url, token=address.token, ca=address.ca, log=print_diagnostic) as client:
            if root:
                await _export_root(client, sender, root, as_json)
            else:
                await _export_continuously(client, sender, consumer or "otlp", as_json)

    if root:
        trio.run(run_export)
        return
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with suppress(KeyboardInterrupt):
        trio.run(run_export)


class _DiagnosticHandler(logging.Handler):
    """Prints the exporter's reason for a failure, which it only logs, with no traceback."""

    def emit(self, record: logging.LogRecord) -> None:
        print_diagnostic(record.getMessage())


async def _read_root(client: Client, root_id: str) -> list[Envelope]:
    return [event async for event in client.read_history(root=root_id)]


async def _send_spans(sender: OtlpSender, spans: Sequence[Span]) -> None:
    if spans and not await trio.to_thread.run_sync(sender.send_spans, spans, abandon_on_cancel=True):
        raise CommandError("the OTLP receiver at --endpoint did not accept the spans")


async def _export_root(client: Client, sender: OtlpSender, root_id: str, as_json: bool) -> None:
    stored = await _read_root(client, root_id)
    events = [event for event in stored if not isinstance(event, Gap)]
    if not events:
        raise CommandError(f"the node has no stored event with root id {root_id}")
    root = RootSpans()
    spans = [span for event in events for span in root.add_event(event)] + root.end_open_spans()
    spans = [span._replace(parent_id=root.find_parent(span.start)) for span in spans]  # it may come later
    await _send_spans(sender, spans)
    trace_id, has_gap = f"{compute_trace_id(root_id):032x}", len(events) < len(stored)
    if has_gap:
        print_diagnostic("warning: the node's history has a gap, so spans may be missing")
    result = {"spanCount": len(spans), "traceId": trace_id, "gap": has_gap}
    print_result(result, as_json, lambda: f"spans exported: {len(spans)}, as trace {trace_id}")


async def _export_continuously(client: Client, sender: OtlpSender, consumer: str, as_json: bool) -> None:
    """The consumer's cursor passes a page only once the receiver has accepted the spans that it ends."""
    tracker = SpanTracker(partial(_read_root, client))
    async with client.follow(consumer=consumer) as subscription:
        while True:
            page: list[Envelope] = []
            with trio.move_on_after(_IDLE_TIMEOUT_S):
                page = await subscription.receive_page()
            spans = []
            for event in page:
                if isinstance(event, Gap):
                    print_diagnostic(f"warning: spans may be missing: {event.summary}")
                else:
                    spans += await _retry_until_success(partial(tracker.add_event, event))
            if spans := spans + tracker.pop_expired_forwards():
                await _retry_until_success(partial(_send_spans, sender, spans))
                print_result({"spanCount": len(spans)}, as_json, str)


async def _retry_until_success[T](operation: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await operation()
        except (CommandError, NodeError) as error:
            if isinstance(error, NodeError) and error.status in (401, 403):
                raise
            print_diagnostic(f"{error}; retrying in {_RETRY_DELAY_S} s")
        await trio.sleep(_RETRY_DELAY_S)
