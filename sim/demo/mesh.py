"""The demo's nodes, and the actions that the page can apply to them."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.resources import files
from itertools import permutations
from typing import Literal

import msgspec
import trio
from msgspec import Struct

from feedmesh.actors.feed import LinkState
from feedmesh.actors.mesh.peer_client import PeerClient
from feedmesh.actors.server.endpoint import HttpError
from feedmesh.actors.server.routes.mesh import PeerView
from feedmesh.sim.real.world import RealWorld
from feedmesh.sim.scenario import FEEDMESH, Scenario, steps
from feedmesh.sim.scenario.load import parse_scenario
from feedmesh.sim.scenario.setup import build_initial_setup
from feedmesh.sim.trace.records import Link
from feedmesh.sim.world.interface import StepError
from feedmesh.transport import TransportError

Action = Literal["cut", "heal", "restart", "downgrade", "upgrade"]

# The last AgentX version without the feed, so that its followers report the state `old`.
OLD_VERSION: steps.Version = "agentx-0.54"
# Long enough for the node's followers to emit `feed:down`, and for the user to see it.
RESTART_DOWNTIME_S = 2
REQUEST_TIMEOUT_S = 5
# Shorter than the page's timeout, so that a stalled node does not make the whole demo look paused.
_PEERS_TIMEOUT_S = 2


class NodeView(Struct, frozen=True, rename="camel"):
    name: str
    version: str
    running: bool
    is_cut_off: bool
    is_changing: bool


class LinkView(Struct, frozen=True):
    follower: str
    peer: str
    state: LinkState
    reason: str
    fault: str


class MeshView(Struct, frozen=True):
    nodes: list[NodeView]
    links: list[LinkView]
    error: str  # why the last action failed in the background


def load_demo_scenario() -> Scenario:
    return parse_scenario((files("feedmesh.sim.demo") / "mesh.yaml").read_bytes(), "mesh.yaml")


class DemoMesh:
    """Applies the page's actions to the nodes, and reports the state of the nodes and links."""

    def __init__(
        self, scenario: Scenario, world: RealWorld, nursery: trio.Nursery, log: Callable[[str], None]
    ) -> None:
        self.setups = {node: build_initial_setup(scenario, node, world.get_url) for node in scenario.nodes}
        self._world, self._nursery, self._log = world, nursery, log
        self._error = ""
        self._isolated_nodes: set[str] = set()
        self._restarting_nodes: dict[str, steps.Version] = {}  # with the version that each will run

    def make_client(self, node: str, *, api_key: bool = False) -> PeerClient:
        """Return a client for `node` that bypasses the relays, so an isolated node can still be observed."""
        settings = self.setups[node].settings
        secret = settings.audit.api_key if api_key else settings.auth.token
        return PeerClient(self._world.get_client(node), self._world.get_direct_url(node), secret)

    def get_direct_url(self, node: str) -> str:
        return self._world.get_direct_url(node)

    def find_no_dashboard_reason(self, node: str) -> str | None:
        if not self._world.is_running(node):
            return f"{node} is not running"
        version = self.setups[node].version
        return None if version == FEEDMESH else f"{node} runs {version}, which has no dashboard"

    def find_fault(self) -> str | None:
        for node in self.setups:
            if node in self._isolated_nodes:
                return f"{node} is cut off"
            if node in self._restarting_nodes:
                return f"{node} is restarting"
            if reason := self.find_no_dashboard_reason(node):
                return reason
        return None

    def start_action(self, action: Callable[[], Awaitable[None]]) -> None:
        """Run `action` in the background, so that it finishes even if the page that requested it is closed."""

        async def run_action() -> None:
            try:
                await action()
            except (StepError, TransportError) as error:
                self._error = str(error)

        self._error = ""
        self._nursery.start_soon(run_action)

    async def apply_action(self, action: Action, node: str) -> None:
        """Apply `action` to `node`, or start to. Repeating it has no further effect. Raises `HttpError`."""
        self._log(f"{action} {node}")
        match action:
            case "cut":
                self._isolated_nodes.add(node)
                await self._world.impair_links(
                    self._get_links(node), steps.Cut(from_=node, to=node, mode="reset")
                )
            case "heal":
                self._isolated_nodes.discard(node)
                await self._world.heal_links(
                    [link for link in self._get_links(node) if not self._is_cut(link)]
                )
            case "restart":
                self._start_restart(node, self.setups[node].version)
            case "downgrade":
                self._start_restart(node, OLD_VERSION)
            case "upgrade":
                self._start_restart(node, FEEDMESH)

    def _start_restart(self, node: str, version: steps.Version) -> None:
        if node not in self._restarting_nodes:
            self._restarting_nodes[node] = version
            self.start_action(partial(self._restart_node, node, version))
        elif self._restarting_nodes[node] != version:
            raise HttpError(409, f"{node} is still restarting")

    async def _restart_node(self, node: str, version: steps.Version) -> None:
        try:
            if self._world.is_running(node):
                await self._world.stop_node(node, crash=False)
                await trio.sleep(RESTART_DOWNTIME_S)
            self.setups[node] = replace(self.setups[node], version=version)
            await self._world.start_nodes([self.setups[node]])
        finally:
            del self._restarting_nodes[node]

    async def build_view(self) -> MeshView:
        links = []
        for follower in self.setups:
            feeds = {view.peer: view.feed for view in await self.fetch_peers(follower)}
            for peer in self.setups:
                if peer != follower:
                    feed = feeds.get(peer)
                    state, reason = (feed.state, feed.reason or "") if feed else (LinkState.OFF, "")
                    links.append(
                        LinkView(follower, peer, state, reason, "cut" * self._is_cut((follower, peer)))
                    )
        nodes = [
            NodeView(
                node,
                setup.version,
                self._world.is_running(node),
                node in self._isolated_nodes,
                node in self._restarting_nodes,
            )
            for node, setup in self.setups.items()
        ]
        return MeshView(nodes, links, self._error)

    async def fetch_peers(self, node: str) -> list[PeerView]:
        """Return the peers from `GET /mesh` on `node`, or an empty list if that route is unavailable."""
        if not self.find_no_dashboard_reason(node):
            with suppress(TransportError):
                status, body = await self.make_client(node).fetch("/mesh", timeout_s=_PEERS_TIMEOUT_S)
                if status == 200:
                    return msgspec.json.decode(body, type=list[PeerView])
        return []

    def _get_links(self, node: str) -> list[Link]:
        return [link for link in permutations(self.setups, 2) if node in link]

    def _is_cut(self, link: Link) -> bool:
        return not self._isolated_nodes.isdisjoint(link)
