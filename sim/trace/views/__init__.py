"""Data derived from a trace. The checkers verify these views, and the reports render them.

trace_view   the trace indexed by machine and by connection, in one pass
machines     one node across its boots: its bus, its settings, and its ring's contents over time
storage      a node's pauses, disk faults, deletions and restores
retention    the events that a history may have deleted
calls        one connection, from request to close
feeds        one node following another: connection attempts, arrivals, status events and lost events
consumers    the publishes of a scenario's consumers
frames       a recorded event stream, split into frames
selection    the events that a request's query selects
intervals    operations on time intervals
"""

from feedmesh.sim.trace.views.calls import Call
from feedmesh.sim.trace.views.feeds import Attempt, Feed, build_feeds
from feedmesh.sim.trace.views.machines import Boot, BusEntry, Machine
from feedmesh.sim.trace.views.trace_view import TraceView

__all__ = ["Attempt", "Boot", "BusEntry", "Call", "Feed", "Machine", "TraceView", "build_feeds"]
