"""Converts spans to OpenTelemetry's, and sends them as OTLP over HTTP."""

import hashlib
import uuid
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import batched

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from feedmesh.actors import VERSION
from feedmesh.actors.events.timestamps import parse_timestamp
from feedmesh.otel.spans import UNKNOWN_STATUS, Span

# The default of OpenTelemetry's batch processor, which collectors' limits allow for.
MAX_BATCH_SPANS = 512

_SCOPE = InstrumentationScope("feedmesh", VERSION)
_MAX_TIME_NS = 2**63 - 1  # a peer's clock can be anything, and a larger value cannot be encoded
_STATUS_CODES = {"ok": StatusCode.OK, UNKNOWN_STATUS: StatusCode.UNSET}


class OtlpSender:
    """Sends spans to the traces URL `endpoint`. The standard `OTEL_EXPORTER_OTLP_*` variables apply."""

    def __init__(self, endpoint: str) -> None:
        self._exporter = OTLPSpanExporter(endpoint)

    def send_spans(self, spans: Sequence[Span]) -> bool:
        """Block until the receiver has accepted all of `spans`. Return `False` if it has not."""
        return all(
            self._exporter.export([_convert_span(span) for span in batch]) is SpanExportResult.SUCCESS
            for batch in batched(spans, MAX_BATCH_SPANS, strict=False)
        )


def compute_trace_id(root_id: str) -> int:
    """A root id that is a UUID is its own trace id, so a backend can be searched for it."""
    with suppress(ValueError):
        if (parsed := uuid.UUID(root_id)).int and str(parsed) == root_id:
            return parsed.int
    return _hash_text(root_id, 16)


def _hash_text(text: str, byte_count: int) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:byte_count])


def _convert_span(span: Span) -> ReadableSpan:
    event, data = span.start, span.start.data or {}
    trace_id = compute_trace_id(event.root_id)

    def build_context(event_id: str) -> SpanContext:
        return SpanContext(trace_id, _hash_text(event_id, 8), False, TraceFlags(TraceFlags.SAMPLED))

    attributes = {
        "feedmesh.root_id": event.root_id,
        "feedmesh.event_id": event.id,
        "feedmesh.status": span.status,
        "feedmesh.ref": event.ref,
        "feedmesh.agent_id": event.agent_id,
        "feedmesh.workflow_id": data.get("workflowId") if span.type == "run" else None,
        "feedmesh.peer": data.get("peer") if span.type == "forward" else None,
    }
    text_attributes = {name: value for name, value in attributes.items() if isinstance(value, str)}
    subject = event.agent_id or text_attributes.get("feedmesh.workflow_id")
    status_code = _STATUS_CODES.get(span.status, StatusCode.ERROR)
    return ReadableSpan(
        name=f"{span.type} {subject}" if subject else span.type,
        context=build_context(event.id),
        parent=build_context(span.parent_id) if span.parent_id else None,
        resource=_build_resource(event.node),
        attributes=text_attributes,
        kind={"forward": SpanKind.CLIENT, "task": SpanKind.SERVER}.get(span.type, SpanKind.INTERNAL),
        status=Status(status_code, span.status if status_code is StatusCode.ERROR else None),
        start_time=_convert_timestamp(event.at),
        end_time=_convert_timestamp(span.ended_at),
        instrumentation_scope=_SCOPE,
    )


@lru_cache
def _build_resource(node: str) -> Resource:
    return Resource.create(
        {"service.name": node, "service.namespace": "feedmesh", "service.instance.id": node}
    )


def _convert_timestamp(timestamp: str) -> int:
    return min(max(0, (parse_timestamp(timestamp) or 0) * 1_000_000), _MAX_TIME_NS)
