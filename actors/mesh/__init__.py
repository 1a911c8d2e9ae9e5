"""A node's connections to its peers. The protocol itself is in `actors/feed/`: read that first.

feed_driver.py     the loop that runs the protocol: its operations and timers
feed_stream.py     the HTTP requests of that loop
duplicates.py      dropping frames that a stream repeats
base_follower.py   a follower's status and context
follower.py        the driver of one peer, connected to the node's bus
position_store.py  each follower's position, persisted across restarts

peers.py           starting and stopping followers and health probes as the settings change
inbound.py         the nodes that follow this one
health.py          probing agent cards
announcer.py       announcements to the whole mesh
peer_client.py     HTTP requests to a peer
"""
