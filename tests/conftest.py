"""Fixtures and the Hypothesis profile that all tests share."""

import sys

import pytest
from hypothesis import HealthCheck, settings

from tests.actors.cluster import open_cluster

settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def _clear_environment_settings(monkeypatch):
    for name in ("MESH_TOKEN", "API_KEY", "FEEDMESH_URL", "FEEDMESH_ROOT_ID", "AGENTX_AGENT_ID"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def empty_directory(tmp_path, monkeypatch):
    """Make `tmp_path` the working directory. Also restores `sys.path`, which loading a user's file extends."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def clock(autojump_clock):
    return autojump_clock


@pytest.fixture
async def cluster():
    """Real nodes on the simulated network. A test that also uses `clock` runs in simulated time."""
    async with open_cluster() as cluster:
        yield cluster
