"""A simulated network whose connections behave like TCP, and whose randomness comes from one seed.

Bytes arrive in order, after a delay and in arbitrary chunks, unless the connection stalls or is reset. Bytes
are never lost from the middle of a stream.

    network.py     the hosts and the links between them
    host.py        one machine's `TransportServer` and `TransportClient`
    connection.py  both sides of one request and its response
    pipe.py        one direction of a connection: latency, bandwidth, backpressure
    link.py        fault injection for the connections that one host opens to another
    observer.py    callbacks for recording network activity
    timers.py      one timer queue for all data in flight
"""

from feedmesh.transport.memory.host import Host
from feedmesh.transport.memory.link import NetworkLink, Proxy
from feedmesh.transport.memory.network import Network
from feedmesh.transport.memory.observer import Call, Observer

__all__ = ["Call", "Host", "Network", "NetworkLink", "Observer", "Proxy"]
