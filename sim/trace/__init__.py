"""The trace: a flat list of records of a run's externally observable behaviour. It contains no tokens.

records      the record types
markers      marker strings that the checkers search for, and removal of secrets from settings
event_data   the `data` of a node's own events, or its equivalent for AgentX
jsonl        JSON Lines encoding and decoding, and the trace hash
formatting   formats timestamps, events and records as text
views        indexes and derived data for the checkers and the reports
"""

from feedmesh.sim.trace.jsonl import compute_trace_hash, decode_jsonl, encode_jsonl
from feedmesh.sim.trace.markers import PRIVATE_MARKER, format_step_marker, strip_secrets
from feedmesh.sim.trace.records import Record, Trace

__all__ = [
    "PRIVATE_MARKER",
    "Record",
    "Trace",
    "compute_trace_hash",
    "decode_jsonl",
    "encode_jsonl",
    "format_step_marker",
    "strip_secrets",
]
