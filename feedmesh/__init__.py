"""The reference implementation of the AgentX event mesh, and a deterministic simulator for it.

This is the one public import name. Each layer imports only the layers below it:

    feedmesh    the public API and the command line
    sim         runs nodes on a simulated or real network, and checks the recorded trace
    actors      one node
    transport   requests and streams, over HTTP or in memory

The exports are imported lazily, so that a command loads only the modules that it uses.
"""

lazy from feedmesh.actors.client.client import Client
lazy from feedmesh.actors.client.responses import NodeError
lazy from feedmesh.actors.client.results import (
    Run,
    RunStep,
    SignalResponse,
    TaskError,
    TaskResponse,
)
lazy from feedmesh.actors.consumers.consumer import Consumer
lazy from feedmesh.actors.events.bus import BusFull
lazy from feedmesh.actors.events.envelope import Draft, Envelope
lazy from feedmesh.actors.events.gaps import Gap
lazy from feedmesh.actors.events.lineage import new_root
lazy from feedmesh.actors.events.stream import Lagged
lazy from feedmesh.actors.node import Node
lazy from feedmesh.actors.responses import StartedRun
lazy from feedmesh.actors.runtime import StoreError
lazy from feedmesh.actors.server.access import require_permission
lazy from feedmesh.actors.settings import SettingsError
lazy from feedmesh.actors.work.task import Task
lazy from feedmesh.client_factory import connect
lazy from feedmesh.embed import open_node
lazy from feedmesh.sim.fuzz import scenarios
lazy from feedmesh.sim.result import Result, SimulationFailed
lazy from feedmesh.sim.run import simulate
lazy from feedmesh.sim.scenario import Scenario, ScenarioError, dump_scenario, load_scenario
lazy from feedmesh.sim.world.app_monitor import Snapshot
lazy from feedmesh.transport import TransportError

__all__ = [
    "BusFull",
    "Client",
    "Consumer",
    "Draft",
    "Envelope",
    "Gap",
    "Lagged",
    "Node",
    "NodeError",
    "Result",
    "Run",
    "RunStep",
    "Scenario",
    "ScenarioError",
    "SettingsError",
    "SignalResponse",
    "SimulationFailed",
    "Snapshot",
    "StartedRun",
    "StoreError",
    "Task",
    "TaskError",
    "TaskResponse",
    "TransportError",
    "connect",
    "dump_scenario",
    "load_scenario",
    "new_root",
    "open_node",
    "require_permission",
    "scenarios",
    "simulate",
]
