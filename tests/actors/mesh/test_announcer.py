"""The announcer's queue."""

from types import SimpleNamespace

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from feedmesh.actors.mesh.announcer import Announcer
from feedmesh.actors.settings import Settings


async def test_concurrent_announcements_each_get_their_own_event(cluster, clock):
    a = await cluster.start_node()
    summaries = {}

    async def announce(text):
        summaries[text] = (await a.node.announcer.announce(text)).summary

    async with trio.open_nursery() as nursery:
        for number in range(100):  # more than the channel's buffer
            nursery.start_soon(announce, str(number))
    assert summaries == {str(number): str(number) for number in range(100)}


async def test_stop_fails_taken_buffered_blocked_and_later_announcements():
    sender, receiver = trio.open_memory_channel(1)
    announcer = Announcer(SimpleNamespace(wait_for_capacity=trio.sleep_forever), Settings, sender)

    async def expect_failure():
        with pytest.raises(trio.ClosedResourceError, match="this node has stopped"):
            await announcer.announce("text")

    async with trio.open_nursery() as callers, trio.open_nursery() as node:
        node.start_soon(announcer.run, receiver)
        for _ in range(3):
            callers.start_soon(expect_failure)
            await wait_all_tasks_blocked()
        node.cancel_scope.cancel()
    await expect_failure()
