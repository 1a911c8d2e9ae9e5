"""The schema migrations, in order. A database's version is the number of migrations applied to it.

Never change a released migration or the SQL constants that it is built from: append a migration instead.
"""

from feedmesh.actors.store import audit_schema, consumer_schema, history_schema, schema

MIGRATIONS = (
    schema.FEED_POSITION_SCHEMA + schema.WORK_SCHEMA + audit_schema.SCHEMA,
    schema.WORK_CONTROL_SCHEMA,
    history_schema.SCHEMA,
    schema.PENDING_WAKE_SCHEMA,
    consumer_schema.SCHEMA + schema.WORK_RETENTION_SCHEMA,
)
