"""The audit log's tables. This SQL is a released migration and must not change.

`seq` is an event's position in arrival order, and `shape` packs its four enums into one integer. A missing id
is stored as `''`, which no filter can match, and `get_id_key` shortens a very long one. `audit_clock` is the
time index, and its column `stretch` is the clock epoch (see `time_index.py`).
"""

SCHEMA = """
CREATE TABLE audit (
    seq INTEGER PRIMARY KEY,
    shape INTEGER NOT NULL,
    agent_id TEXT NOT NULL,
    task_id TEXT NOT NULL,
    session_id TEXT NOT NULL,
    data_field TEXT NOT NULL,
    root_id TEXT NOT NULL,  -- '' if the event is its own root
    json BLOB NOT NULL      -- the event as answers show it
);

CREATE TABLE audit_clock (
    stretch INTEGER NOT NULL,
    at INTEGER NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    PRIMARY KEY (stretch, at, start)
) WITHOUT ROWID;

CREATE TABLE audit_index (
    key TEXT NOT NULL,
    bucket INTEGER NOT NULL,
    shape INTEGER NOT NULL,
    count INTEGER NOT NULL,
    offsets TEXT NOT NULL,  -- of the events in the bucket, as a JSON array in no order
    PRIMARY KEY (key, bucket, shape)
) WITHOUT ROWID;
-- The entries of the key that every event has are long. A walk that needs none of their offsets takes these.
CREATE INDEX audit_index_for_lists ON audit_index (key, bucket, shape) WHERE key = '';
CREATE INDEX audit_index_for_counts ON audit_index (key, shape, bucket, count) WHERE key = '';
CREATE TRIGGER audit_entry_spent AFTER UPDATE ON audit_index WHEN new.count = 0 BEGIN
    DELETE FROM audit_index WHERE (key, bucket, shape) = (new.key, new.bucket, new.shape);
END;

-- The events below this position, and no others, are in the index. It has one row at most.
CREATE TABLE audit_indexed (below INTEGER NOT NULL);
"""
