"""Models of AgentX versions, built from feedmesh's own components with features removed.

    version      roots    /events/recent    feed
    agentx-0.50  none     404               none
    agentx-0.54  yes      yes               none
    agentx-0.55  yes      yes               AgentX's, including its bugs

    node.py      the components of each version
    follower.py  how AgentX 0.55 follows a peer
    ring.py      its single shared ring
    bus.py       the events that it publishes differently, and 0.50's lack of roots
    routes.py    its streams and its access rules

This package does not depend on the simulator, so a model can also run as a real process.
"""

from feedmesh.sim.models.node import create_node

__all__ = ["create_node"]
