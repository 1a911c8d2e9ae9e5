"""The model checker: it visits every state of one link, or of one node's storage, within bounds.

peer.py      the peer: its event log, and its responses as feedmesh or as AgentX
follower.py  the `apply_input` under test
model.py     the follower's driver and disk, and the steps that are possible in a state
checks.py    the guarantees, checked against the peer's log and the follower's effects
search.py    the breadth-first search, and the progress check
report.py    a counterexample as text and as JSON
vectors.py   the follower's transitions as test vectors
storage/     the search over a real node's history and consumer
"""
