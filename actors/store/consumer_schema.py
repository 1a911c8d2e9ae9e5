"""The consumers' tables. Times are milliseconds since the Unix epoch."""

SCHEMA = """
CREATE TABLE consumers (
    name TEXT PRIMARY KEY,
    type TEXT NOT NULL,
    cursor TEXT NOT NULL,
    updated_at INTEGER NOT NULL
) WITHOUT ROWID;

-- One row for each top-level key, so that a commit writes only what has changed. `value` is JSON.
CREATE TABLE consumer_state (
    consumer TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (consumer, key)
);
"""
