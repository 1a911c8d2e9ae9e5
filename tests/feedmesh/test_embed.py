"""`feedmesh.open_node`: real nodes embedded in the test's own trio program."""

import stat

import pytest
import trio

import feedmesh
from feedmesh.transport import TransportError

pytestmark = pytest.mark.usefixtures("empty_directory")


def make_config(name, **sections):
    return {"node": {"name": name, "bind": "127.0.0.1:0"}, **sections}


async def test_embedded_node_follows_peer_and_runs_its_function_agent():
    async def convert_to_uppercase(task):
        return task.message.upper()

    async with feedmesh.open_node(make_config("b"), agents={"uppercase": convert_to_uppercase}) as b:
        mesh = {"peers": [{"name": "b", "url": b.url}]}
        workflows = {"w": {"every": "10ms", "steps": [{"agent": "uppercase", "peer": "b", "message": "hi"}]}}
        completions = []
        b.bus.on("task:completed", completions.append)
        async with feedmesh.open_node(make_config("a", mesh=mesh, workflows=workflows)) as a:
            with trio.fail_after(30):
                received = await anext(a.bus.stream(type="task:completed"))
    assert (received.node, completions[0].content) == ("b", "HI")


async def test_exception_in_block_propagates_unwrapped_and_releases_data_directory():
    for _ in range(2):
        with pytest.raises(FileNotFoundError):
            async with feedmesh.open_node(make_config("a")):
                raise FileNotFoundError


async def test_startup_failure_raises_unwrapped_error():
    with pytest.raises(feedmesh.SettingsError, match="did you mean `mesh`"):
        async with feedmesh.open_node({"mseh": {}}):
            pass
    async with feedmesh.open_node(make_config("a")) as a:
        with pytest.raises(TransportError, match="already in use"):
            async with feedmesh.open_node({"node": {"bind": a.url.removeprefix("http://")}}):
                pass


async def test_generated_api_key_is_private_unlogged_and_persists_across_boots_and_reloads(tmp_path):
    (tmp_path / "feedmesh.yaml").write_text("node: {name: a, bind: '127.0.0.1:0'}")
    lines, keys = [], []
    for source in (None, tmp_path / "feedmesh.yaml"):
        async with feedmesh.open_node(source, log=lines.append) as node:
            await node.reload()
            keys.append(node.settings.audit.api_key)
    file = tmp_path / ".feedmesh/a/api-key"
    assert keys == [file.read_text().strip()] * 2
    assert (len(keys[0]), stat.S_IMODE(file.stat().st_mode)) == (64, 0o600)
    assert keys[0] not in str(lines)


async def test_app_starts_before_the_block_and_its_exception_ends_the_block(tmp_path):
    may_fail = trio.Event()

    async def app(node):
        node.app_state["limit"] = node.app_settings["limit"]
        await may_fail.wait()
        raise KeyError("from the app")

    async def run_node():
        config = {"node": {"bind": "127.0.0.1:0", "dataDir": str(tmp_path)}, "app": {"limit": [3]}}
        async with feedmesh.open_node(config, app=app) as node:
            assert node.app_state == {"limit": [3]}
            may_fail.set()
            await trio.sleep_forever()

    with pytest.raises(KeyError, match="from the app"):
        await run_node()
