"""The tables of the event history. `actors/history/__init__.py` explains how they are used.

A `page` is the position of a page's last event. A `segment` is `page >> 15`. Times are envelope timestamps.
"""

SCHEMA = """
CREATE TABLE history_boots (
    number INTEGER PRIMARY KEY,
    boot TEXT NOT NULL UNIQUE,
    node TEXT NOT NULL,
    base_position INTEGER NOT NULL,  -- the position before the boot's first event
    started_at TEXT NOT NULL,
    lost_after TEXT,                 -- if set, events of the previous boot after this time may be missing
    follows_unstored_boot INTEGER NOT NULL  -- the node ran with no history before this boot
);

CREATE TABLE history_pages (
    page INTEGER PRIMARY KEY,
    base_position INTEGER NOT NULL,
    is_own INTEGER NOT NULL,
    has_gap INTEGER NOT NULL,        -- it contains a `feed:gap` event, or has no body
    stored_at TEXT NOT NULL,
    min_at TEXT NOT NULL,
    max_at TEXT NOT NULL,
    json_bytes INTEGER NOT NULL,
    stored_bytes INTEGER NOT NULL,   -- an estimate that includes its index rows
    body BLOB                        -- zstd-compressed JSON lines; NULL if the events could not be stored
);

-- Each distinct filter key of a page, with the position of its last event.
CREATE TABLE history_keys (
    page INTEGER NOT NULL,
    position INTEGER NOT NULL,
    kind TEXT NOT NULL,
    type TEXT NOT NULL,
    agent_id TEXT,
    node TEXT NOT NULL,
    PRIMARY KEY (page, position)
) WITHOUT ROWID;

-- Each distinct filter key of a segment, so that a search can skip the segment's pages.
CREATE TABLE history_segment_keys (
    segment INTEGER NOT NULL,
    is_own INTEGER NOT NULL,
    kind TEXT NOT NULL,
    type TEXT NOT NULL,
    agent_id TEXT NOT NULL,          -- empty if the events have none
    node TEXT NOT NULL,
    PRIMARY KEY (segment, is_own, kind, type, agent_id, node)
) WITHOUT ROWID;

CREATE TRIGGER history_key_inserted AFTER INSERT ON history_keys BEGIN
    INSERT OR IGNORE INTO history_segment_keys
    SELECT page >> 15, is_own, new.kind, new.type, coalesce(new.agent_id, ''), new.node
    FROM history_pages WHERE page = new.page;
END;

-- The index of ids and roots. With the segment first, a commit changes only a small part of the tree.
CREATE TABLE history_terms (
    segment INTEGER NOT NULL,
    term TEXT NOT NULL,
    page INTEGER NOT NULL,
    PRIMARY KEY (segment, term, page)
) WITHOUT ROWID;

CREATE TABLE history_segments (
    segment INTEGER PRIMARY KEY,
    min_at TEXT NOT NULL,
    max_at TEXT NOT NULL,
    own_bytes INTEGER NOT NULL,
    peer_bytes INTEGER NOT NULL
);

-- What retention has deleted, as MessagePack: one row for the node's own events, and one for its peers'.
CREATE TABLE history_evictions (is_own INTEGER PRIMARY KEY, summary BLOB NOT NULL);
"""
