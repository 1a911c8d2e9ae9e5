"""The node's persistent state, in one SQLite file.

`store.py` is the actor, which groups writes into commits, and `retry.py` retries failed operations.
`rows.py` isolates rows that cannot be read.
`schema.py` and `audit_schema.py` define the tables, and `migrations.py` lists the schema versions. Each other
module has the statements that write and read one group of tables.
"""
