"""Consumers: named cursors into the history, which the node stores.

An *embedded* consumer runs in the node's process. Its cursor, state and publishes are committed together, so each
event takes effect exactly once. A *remote* consumer stores only its cursor, over HTTP.

    registry.py   every consumer's committed cursor
    state.py      an embedded consumer's state, as rows
    consumer.py   `Consumer`, the iterator that `node.open_consumer` returns
"""
