"""One node. The same code runs in production and in the simulator; only its `Runtime` differs.

    feed/      the feed protocol, with no I/O: read this first
    events/    the envelope and its lineage, the bus, filters and indexes
    history/   every dispatched event, on disk
    consumers/ named cursors into the history
    mesh/      following peers, probing their health, announcing
    work/      agents, forwarding, subscriptions, workflows, reminders
    store/     persistent state, in SQLite
    server/    the HTTP routes and their access control
    web/       the dashboard's static files
    client/    the client library for a node's API
    settings/  the config file's schema, parsing and validation
    host/      the production `Runtime`: clock, ids, processes, files, signals

`ring.py` retains the newest events, `readers.py` streams them, and `node.py` composes all into a `Node`.
`responses.py` has the response bodies that server and client share.
"""

VERSION = "0.2.0"
