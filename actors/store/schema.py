"""The tables, except the audit log's. Times are milliseconds since the Unix epoch.

The SQL of a released migration must not change. The table `places` stores each peer's feed position, and
`wake_marks` stores the wake records.
"""

FEED_POSITION_SCHEMA = """
CREATE TABLE places (peer TEXT PRIMARY KEY, place TEXT NOT NULL) WITHOUT ROWID;
"""

WORK_SCHEMA = """
CREATE TABLE traces (
    task_id TEXT NOT NULL UNIQUE,
    agent_id TEXT NOT NULL,
    channel TEXT NOT NULL,
    chat_id TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    finished_at INTEGER,
    duration_ms INTEGER,
    error TEXT,
    root_id TEXT NOT NULL,
    parent_id TEXT,
    original_message TEXT NOT NULL,
    final_response TEXT
);
CREATE INDEX traces_by_agent ON traces (agent_id);
CREATE INDEX traces_in_flight ON traces (task_id) WHERE status = 'in-flight';

CREATE TABLE trace_steps (
    task_id TEXT NOT NULL,
    seq INTEGER NOT NULL,
    name TEXT NOT NULL,
    output TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    ms INTEGER NOT NULL,
    PRIMARY KEY (task_id, seq)
);

CREATE TABLE runs (run_id TEXT NOT NULL UNIQUE, status TEXT NOT NULL);
CREATE INDEX runs_live ON runs (run_id) WHERE status IN ('running', 'paused');

-- Apart from the status, or each step would write the whole plan again.
CREATE TABLE run_plans (run_id TEXT NOT NULL UNIQUE, plan TEXT NOT NULL);

CREATE TABLE run_steps (
    run_id TEXT NOT NULL,
    number INTEGER NOT NULL,
    step TEXT NOT NULL,
    PRIMARY KEY (run_id, number)
);

CREATE TABLE user_tasks (task_id TEXT PRIMARY KEY, run_id TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE schedules (workflow_id TEXT PRIMARY KEY, fired_at INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE reminders (
    id TEXT NOT NULL UNIQUE,
    title TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    due_at INTEGER NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    root_id TEXT NOT NULL,
    parent_id TEXT
);
CREATE INDEX reminders_by_status ON reminders (status, due_at);

CREATE TABLE wake_marks (
    agent_id TEXT NOT NULL,
    root_id TEXT NOT NULL,
    at INTEGER NOT NULL,
    subscription INTEGER,
    PRIMARY KEY (agent_id, root_id)
) WITHOUT ROWID;
CREATE INDEX wake_marks_by_time ON wake_marks (at);
"""

WORK_CONTROL_SCHEMA = """
ALTER TABLE traces ADD COLUMN event_id TEXT;
ALTER TABLE reminders ADD COLUMN task_id TEXT;
ALTER TABLE runs ADD COLUMN signals TEXT NOT NULL DEFAULT '[]';

CREATE TABLE message_forwards (
    task_id TEXT NOT NULL UNIQUE,
    peer TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    root_id TEXT NOT NULL,
    parent_id TEXT,
    content TEXT,
    error TEXT
);

CREATE TABLE peer_cancellations (
    peer TEXT NOT NULL,
    task_id TEXT NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (peer, task_id)
) WITHOUT ROWID;
"""

PENDING_WAKE_SCHEMA = """
CREATE TABLE pending_wakes (
    agent_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    root_id TEXT NOT NULL,
    message TEXT NOT NULL,
    UNIQUE (agent_id, event_id)
);
CREATE TABLE wake_cursor (id INTEGER PRIMARY KEY, cursor TEXT);
"""

WORK_RETENTION_SCHEMA = """
ALTER TABLE message_forwards ADD COLUMN seen_at INTEGER;  -- when retention first saw the row
CREATE INDEX message_forwards_unseen ON message_forwards (seen_at) WHERE seen_at IS NULL;
CREATE INDEX user_tasks_by_run ON user_tasks (run_id);
"""
