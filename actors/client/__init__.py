"""The client library for a node's API.

    responses.py     query building, response decoding and `NodeError`
    results.py       the results of task and workflow requests
    tree.py          arranging the events of one root as a tree
    client.py        the `Client` that `feedmesh.connect()` yields
    work.py          its methods for tasks and workflow runs
    requests.py      its JSON requests
    publisher.py     pipelined, acknowledged publishing over one WebSocket
    subscription.py  the live stream, which resumes after every disconnect
    consumer.py      a subscription whose cursor the node stores
    history.py       reading stored events
    websocket.py     the WebSocket that the publisher and the subscription use
    messages.py      the messages of `/events/ws`, shared with the server

Nothing is imported here, so that a short command can use the first three without loading trio.
"""
