"""The audit log: persistent events in agent-swarm's format.

entries.py      the event types
rows.py         converts events to rows, and event ids to positions
log.py          the actor, which stores events and publishes them on the bus
lifecycle.py    records the node's own boots, tasks, sessions and workflow runs
selection.py    a query's filters
time_index.py   converts a query's time interval to ranges of positions
list_query.py   lists the selected events in those ranges
counts.py       counts the selected events in those ranges
index.py        the index that lists and counts use
maintenance.py  updates the index and deletes expired events, in the background
"""
