"""Long-lived objects are frozen, and frozen garbage is collected once the node's load does not explain it."""

import gc
import weakref

import pytest
import trio

from feedmesh.actors.host import garbage_collector


class Cycle:
    def __init__(self):
        self.reference = self


@pytest.mark.parametrize("is_explained", [False, True])
async def test_frozen_cycle_is_collected_only_if_memory_is_unexplained(monkeypatch, request, is_explained):
    request.addfinalizer(gc.unfreeze)
    monkeypatch.setattr(garbage_collector, "MAX_NEW_SURVIVORS", 0)
    monkeypatch.setattr(garbage_collector, "MAX_UNFROZEN_DURATION_S", 0)
    monkeypatch.setattr(garbage_collector, "MIN_UNEXPLAINED_S", 0)
    load_bytes = 0
    with garbage_collector.limit_collection_pauses(lambda: load_bytes):
        cycle = Cycle()
        reference = weakref.ref(cycle)
        await trio.lowlevel.checkpoint()
        del cycle
        await trio.lowlevel.checkpoint()
        assert reference() is not None
        load_bytes = 2**40 if is_explained else -(2**40)
        await trio.lowlevel.checkpoint()
    assert (reference() is not None) == is_explained
