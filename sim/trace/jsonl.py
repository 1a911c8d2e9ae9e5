"""JSON Lines encoding and decoding of a trace, and the trace hash."""

import hashlib
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from feedmesh.sim.trace.records import Record, Trace

# The `bytes` field of each record type that has one. It is encoded as Latin-1 text, which is human-readable,
# unlike base64, and preserves a chunk that ends in the middle of a multi-byte character.
_BYTES_FIELDS = {"opened": "body", "wrote": "data", "delivered": "data"}

# Records per hash update. Encoding a trace of a million events in one call would allocate another gigabyte.
_HASH_BATCH_SIZE = 64

# The hooks are for the settings' durations, which are a subclass of float.
_JSON = msgspec.json.Encoder(enc_hook=float)
_MSGPACK = msgspec.msgpack.Encoder(enc_hook=float)


def encode_jsonl(trace: Trace) -> Iterator[bytes]:
    for record in trace:
        if name := _BYTES_FIELDS.get(str(record.__struct_config__.tag)):
            record = replace(record, **{name: getattr(record, name).decode("latin-1")})
        yield _JSON.encode(record) + b"\n"


def decode_jsonl(lines: Iterable[bytes]) -> list[Record]:
    """Decode a trace file or a node's journal. Raises `msgspec.MsgspecError` for an invalid line."""
    return [_decode_record(line) for line in lines]


def _decode_record(line: bytes) -> Record:
    fields = msgspec.json.decode(line, type=dict)
    if (name := _BYTES_FIELDS.get(fields.get("record", ""))) in fields:
        fields[name] = fields[name].encode("latin-1")
    record: Record = msgspec.convert(fields, Record, dec_hook=lambda duration, seconds: duration(seconds))
    return record


def compute_trace_hash(trace: Trace) -> str:
    """Return a hash of all records in `trace`, including their times and their order."""
    digest = hashlib.sha256()
    for start in range(0, len(trace), _HASH_BATCH_SIZE):
        batch = trace[start : start + _HASH_BATCH_SIZE]
        try:
            digest.update(_MSGPACK.encode(batch))
        except OverflowError:  # An event's `data` has an integer of over 64 bits.
            digest.update(_JSON.encode(batch))
    return digest.hexdigest()[:16]
