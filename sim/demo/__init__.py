"""The demo: three real nodes with steady traffic, and a page that injects faults.

mesh.yaml   the nodes, their agents and their workflows
mesh        the actions that the page can apply to the nodes
comparison  the same outage for a node with a history and a node without one
traffic     the traffic generator
routes      the demo's own server: each node's dashboard, and the controls, which nodes do not serve
"""

from collections.abc import Callable, Mapping

import trio

from feedmesh.sim.demo.mesh import DemoMesh, load_demo_scenario
from feedmesh.sim.demo.routes import build_routes
from feedmesh.sim.demo.traffic import generate_traffic
from feedmesh.sim.real.world import open_world
from feedmesh.transport.background import open_background_nursery
from feedmesh.transport.http.server import HttpServer


async def run_demo(
    duration_s: float, on_ready: Callable[[str, Mapping[str, str]], None], log: Callable[[str], None]
) -> None:
    """Start the demo, call `on_ready` with the page's URL and each node's URL, then run for `duration_s`.

    All processes and files are removed on exit.
    """
    scenario = load_demo_scenario()
    async with open_world(scenario, recording=False) as world, open_background_nursery() as nursery:
        mesh = DemoMesh(scenario, world, nursery, log)
        await world.start_nodes(list(mesh.setups.values()))
        server = HttpServer(bind="127.0.0.1:0", on_error=lambda error: log(f"a request failed: {error!r}"))
        url = await nursery.start(server.serve, build_routes(mesh))
        nursery.start_soon(generate_traffic, mesh)
        on_ready(url, {node: world.get_direct_url(node) for node in mesh.setups})
        await trio.sleep(duration_s)
