"""An app whose consumer has the most state keys that are allowed. It commits them, and loads them again."""

import trio

import feedmesh
from feedmesh.actors.consumers.state import MAX_STATE_KEYS


async def app(node: feedmesh.Node) -> None:
    for _ in range(2):
        async with node.open_consumer("large", kind="k") as consumer:
            event = await anext(consumer)
            for number in range(MAX_STATE_KEYS):
                consumer.state[f"key{number}"] = event.id
                if number % 5000 == 0:
                    await trio.lowlevel.checkpoint()
    node.bus.publish("done", "done", "the state was committed twice")
