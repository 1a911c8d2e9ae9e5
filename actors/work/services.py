"""Constructs, starts and stops the actors of this package."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import trio

from feedmesh.actors.events.bus import Bus
from feedmesh.actors.history import History
from feedmesh.actors.mesh.peers import PeerManager
from feedmesh.actors.runtime import Runtime
from feedmesh.actors.settings import Settings
from feedmesh.actors.store.retention import RetentionTask
from feedmesh.actors.store.store import Store
from feedmesh.actors.store.work_retention import delete_finished_work
from feedmesh.actors.timers import NodeTimers
from feedmesh.actors.work.agents import AgentPool
from feedmesh.actors.work.cancellations import CancellationOutbox
from feedmesh.actors.work.channels import MessageRouter
from feedmesh.actors.work.context import WorkContext
from feedmesh.actors.work.dispatch import TaskDispatcher
from feedmesh.actors.work.forwarding import Forwarder
from feedmesh.actors.work.reminders import ReminderScheduler
from feedmesh.actors.work.schedules import WorkflowScheduler
from feedmesh.actors.work.subscriptions import DigestBuilder
from feedmesh.actors.work.task import Agent
from feedmesh.actors.work.task_registry import TaskRegistry
from feedmesh.actors.work.task_runner import TaskRunner
from feedmesh.actors.work.task_tokens import TaskTokens
from feedmesh.actors.work.wakes import WakeScheduler
from feedmesh.actors.work.workflows import WorkflowEngine


class WorkServices:
    """Owns the node's agent pool, workflow engine, and wake, workflow and reminder schedulers."""

    def __init__(
        self,
        bus: Bus,
        history: History,
        store: Store,
        peers: PeerManager,
        runtime: Runtime,
        settings: Callable[[], Settings],
        functions: Mapping[str, Agent],
    ) -> None:
        self._store = store
        self._log = runtime.log
        self._timers = timers = NodeTimers(runtime.now, runtime.sleep)
        registry = TaskRegistry(runtime)
        context = WorkContext(bus, store, runtime, timers, settings)
        self._task_runner = TaskRunner(context, registry, DigestBuilder(history, settings))
        self.task_tokens = TaskTokens(runtime)
        agent_context = replace(context, runtime=replace(runtime, run_command=self.task_tokens.run_command))
        self.agents = AgentPool(agent_context, self._task_runner, registry, functions)
        self.cancellations = CancellationOutbox(context, peers)
        forwarder = Forwarder(context, peers, registry, self.cancellations)
        self.dispatch = TaskDispatcher(self.agents, forwarder, registry, store)
        self.messages = MessageRouter(context, self.dispatch)
        self.wakes = WakeScheduler(context, history, self.agents, peers.is_listed_name)
        self.workflows = WorkflowEngine(context, self.dispatch, self.cancellations)
        self.schedules = WorkflowScheduler(context, self.workflows)
        self.reminders = ReminderScheduler(context, self.agents)
        self._retention = RetentionTask(
            "work.retention",
            runtime,
            lambda: settings().work.retention_s,
            lambda until_ms: delete_finished_work(store, until_ms, runtime.get_time_ms()),
        )

    async def load_state(self, nursery: trio.Nursery) -> None:
        """Restore the state that the previous boot stored. Call this before serving requests.

        It writes nothing, so that a node can start on a full disk.
        """
        self._nursery = self.agents.nursery = self.workflows.nursery = nursery
        self.dispatch.forwarder.nursery = self.cancellations.nursery = nursery
        if not self._store.initial_schema_version:
            return  # A new database has nothing to load.
        await self.wakes.load_state()
        await self._task_runner.load_interrupted_tasks()
        await self.cancellations.load_cancellations()
        await self.workflows.load_runs()
        await self.schedules.load_fire_times()

    def start_services(self, node_url: str) -> None:
        self.agents.command_agents.node_url = node_url
        self.cancellations.resume_deliveries()
        self.workflows.resume_runs()
        for loop in (
            self._timers.wall.run,
            self._timers.monotonic.run,
            self._task_runner.fail_interrupted_tasks,
            self._task_runner.trace_writer.run,
            self.wakes.run,
            self.schedules.run,
            self.reminders.run,
            self._retention.run,
        ):
            self._nursery.start_soon(loop)

    def apply_settings(self) -> None:
        self.agents.apply_settings()
        self.wakes.apply_settings()
        self.schedules.apply_settings()
        self.reminders.apply_settings()
        self._retention.apply_settings()

    async def finish_shutdown(self) -> None:
        """Log the dropped tasks and save pending wake records. Call this after the nursery has exited."""
        for agent_id, count in (self.agents.dropped_counts + self.wakes.dropped_counts).items():
            self._log(f"dropped {count:,} queued tasks or wakes of agent {agent_id} at shutdown")
        await self.wakes.finish_shutdown()
