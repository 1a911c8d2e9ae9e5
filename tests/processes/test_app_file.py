"""`feedmesh serve --app` runs the code of an app file."""

from tests.processes.harness import NodeProcess

APP = """
async def greet(task):
    return "hello"

agents = {"greeter": greet}

async def app(node):
    node.bus.publish("app", "app:started", node.app_settings["greeting"])
"""


def test_serve_runs_app_and_agents_with_app_settings(tmp_path):
    (path := tmp_path / "app.py").write_text(APP)
    with NodeProcess(tmp_path, "a", args=["--app", str(path)], app={"greeting": "ready"}) as node:
        assert node.post("/task", agent="greeter", message="hi")["content"] == "hello"
        assert [event["summary"] for event in node.get_events(kind="app")] == ["ready"]
