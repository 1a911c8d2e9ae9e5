"""The consumers that a scenario declares. Each counts its events, and publishes the count after each one."""

from collections.abc import Mapping

import trio

from feedmesh.actors.events.gaps import Gap
from feedmesh.actors.node import App, Node
from feedmesh.sim.trace.records import CONSUMER_KIND, ConsumerScript


def add_stub_consumers(app: App | None, scripts: Mapping[str, ConsumerScript]) -> App | None:
    """Return an app that runs a consumer for each of `scripts` beside `app`."""

    async def run_app(node: Node) -> None:
        async with trio.open_nursery() as nursery:
            for name, script in scripts.items():
                nursery.start_soon(_run_consumer, node, name, script)
            if app:
                await app(node)

    return run_app if scripts else app


async def _run_consumer(node: Node, name: str, script: ConsumerScript) -> None:
    async with node.open_consumer(name, kind=script.kind) as consumer:
        async for event in consumer:
            count = consumer.state["count"] = consumer.state.get("count", 0) + 1
            type_, ref = ("consumed:gap", event.reason) if isinstance(event, Gap) else ("consumed", event.id)
            data = {"consumer": name, "count": count}
            consumer.publish(CONSUMER_KIND, type_, f"{name} has counted {count}", ref=ref, data=data)
            if script.takes_s:
                await trio.sleep(script.takes_s)
