"""Tests of `PublishThrottle`."""

from types import SimpleNamespace

import pytest
import trio

from feedmesh.actors.server.publish_throttle import LARGE_PUBLISH_BYTES, PublishThrottle


@pytest.mark.parametrize(
    ("size", "commits_per_publish", "expected_start_times"),
    [
        (LARGE_PUBLISH_BYTES, 1, [0, 7, 14]),
        (LARGE_PUBLISH_BYTES, 0, [0, 4, 8]),
        (LARGE_PUBLISH_BYTES - 1, 1, [0, 0, 0]),
    ],
    ids=["large with commits", "large without commits", "small"],
)
async def test_only_large_publishes_are_serialized_and_pause_only_after_commits(
    clock, size, commits_per_publish, expected_start_times
):
    store = SimpleNamespace(commit_count=0)
    throttle, start, start_times = PublishThrottle(store), trio.current_time(), []

    async def publish():
        async with throttle.throttle_request(bytes(size)):
            start_times.append(trio.current_time() - start)
            await trio.sleep(4)
            store.commit_count += commits_per_publish

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(publish)
    assert start_times == expected_start_times
