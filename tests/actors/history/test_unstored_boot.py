"""A boot with `events.history` off, on a data directory that has a history."""

from unittest import mock

import pytest

from feedmesh.actors.runtime import StoreError


async def test_node_does_not_start_while_the_marker_claims_a_complete_history(cluster, clock):
    a = await cluster.start_node(events={"history": True})
    await a.stop()
    a.config["events"] = {"history": False}
    a.marker.write = a.marker.delete = mock.AsyncMock(side_effect=StoreError("read-only file system"))
    with pytest.RaisesGroup(
        pytest.RaisesExc(StoreError, match="read-only"), flatten_subgroups=True, allow_unwrapped=True
    ):
        await a.start()
