"""`open_node(blueprints=...)`: an embedder's Quart routes, behind the node's permissions and limits."""

import json
from contextlib import asynccontextmanager

import httpx
import pytest
import quart
import trio
from msgspec.structs import replace

import feedmesh
from feedmesh.transport import MAX_BODY_BYTES, TransportError
from feedmesh.transport.http.client import HttpClient

TOKENS = [{"name": name, "token": name, "permissions": [name]} for name in ("read", "execute")]


def make_headers(token):
    return {"authorization": f"Bearer {token}"}


@asynccontextmanager
async def serve_blueprint(blueprint, tmp_path, log=lambda line: None):
    config = {
        "node": {"name": "a", "bind": "127.0.0.1:0", "dataDir": str(tmp_path)},
        "auth": {"tokens": TOKENS},
    }
    async with (
        feedmesh.open_node(config, blueprints=[blueprint], log=log) as node,
        httpx.AsyncClient(base_url=node.url, headers=make_headers("execute"), trust_env=False) as client,
    ):
        yield node, client


async def test_views_have_the_permissions_and_limits_of_the_node(tmp_path):
    blueprint, hook_paths = quart.Blueprint("votes", __name__, url_prefix="/votes"), []

    @blueprint.before_app_request
    async def record_path():
        hook_paths.append(quart.request.path)

    @blueprint.put("/<int:number>")
    async def put_vote(number):
        form = await quart.request.form
        quart.current_app.extensions["feedmesh"].bus.publish("vote", "cast", f"{number} {form['choice']}")
        response = await quart.make_response({"tags": quart.request.args.getlist("tag")}, 201)
        response.set_cookie("first", "1")
        response.set_cookie("second", "2")
        return response

    @blueprint.get("/")
    @feedmesh.require_permission("read")
    def list_votes():
        return quart.url_for(".put_vote", number=3)

    async with serve_blueprint(blueprint, tmp_path) as (_, client):
        assert (await client.put("/votes/1", headers=make_headers("wrong"))).status_code == 401
        assert "`execute`" in (await client.put("/votes/1", headers=make_headers("read"))).json()["error"]
        assert (await client.put("/votes/1", headers={"origin": "http://other"})).status_code == 403
        assert (await client.put("/votes/1", content=bytes(MAX_BODY_BYTES + 1))).status_code == 413
        assert (await client.get("/votes/")).status_code == 403
        assert (await client.get("/votes/1")).status_code == 405
        assert (await client.get("/votes/x")).json() == {"error": "there is no route /votes/x"}
        assert (await client.get("/votes/", headers={"host": "a..b"})).status_code == 400
        assert hook_paths == []

        response = await client.put("/votes/1?tag=a&tag=b", data={"choice": "yes"})
        assert (response.status_code, response.json()) == (201, {"tags": ["a", "b"]})
        assert dict(response.cookies) == {"first": "1", "second": "2"}
        client.headers.update(make_headers("read"))
        assert (await client.get("/events/recent?kind=vote")).json()["events"][0]["summary"] == "1 yes"
        assert (await client.get("/votes", follow_redirects=True)).text == "/votes/3"
        paths = (await client.get("/openapi.json")).json()["paths"]
        assert paths["/votes/{number}"]["put"]["x-permission"] == "execute"
        assert (await client.get("/openapi.json", headers=make_headers("execute"))).status_code == 403


async def test_lifespan_streams_websockets_and_exceptions(tmp_path):
    blueprint, log_lines, stages = quart.Blueprint("app", __name__), [], []

    @blueprint.while_app_serving
    async def record_lifespan():
        stages.append("started")
        yield
        await trio.lowlevel.checkpoint()
        stages.append("stopped")

    @blueprint.get("/count")
    async def stream_numbers():
        async def generate_numbers():
            for number in range(3):
                yield str(number)

        return generate_numbers()

    @blueprint.get("/broken")
    async def raise_error():
        raise KeyError("private")

    @blueprint.websocket("/echo")
    async def echo_message():
        await quart.websocket.send_json([await quart.websocket.receive()])

    async with (
        serve_blueprint(blueprint, tmp_path, log_lines.append) as (node, client),
        HttpClient() as sockets,
    ):
        assert stages == ["started"]
        response = await client.get("/broken")
        assert (response.status_code, "private" in response.text) == (500, False)
        assert any("private" in line for line in log_lines)
        assert (await client.get("/count")).text == "012"
        assert (await client.get("/echo")).status_code == 426
        async with sockets.open_socket(f"{node.url}/echo", make_headers("execute")) as socket:
            await socket.send("hello")
            assert json.loads(await socket.receive()) == ["hello"]
        with pytest.raises(TransportError, match="403"):
            async with sockets.open_socket(f"{node.url}/echo", make_headers("read")):
                pass
    assert stages == ["started", "stopped"]


async def test_stream_ends_when_its_token_is_revoked(tmp_path):
    blueprint = quart.Blueprint("app", __name__)

    @blueprint.get("/secrets")
    async def stream_secrets():
        async def generate_chunks():
            yield "before"
            node.state.settings = replace(
                node.settings, auth=replace(node.settings.auth, tokens=node.settings.auth.tokens[:1])
            )
            yield "after"

        return generate_chunks()

    async with serve_blueprint(blueprint, tmp_path) as (node, client):
        assert (await client.get("/secrets")).text == "before"


@pytest.mark.parametrize("path", ["/", "/health", "/traces/<name>"])
async def test_path_that_the_node_serves_is_rejected(tmp_path, path):
    blueprint = quart.Blueprint("app", __name__)
    blueprint.add_url_rule(path, "view", lambda: "")
    with pytest.raises(feedmesh.SettingsError, match=f"already serves {path}"):
        async with serve_blueprint(blueprint, tmp_path):
            pass


async def test_value_that_is_not_a_blueprint_is_rejected(tmp_path):
    with pytest.raises(feedmesh.SettingsError, match="must be a list of"):
        async with serve_blueprint("votes", tmp_path):
            pass


def test_unknown_permission_is_rejected():
    with pytest.raises(ValueError, match="unknown permission 'write'"):
        feedmesh.require_permission("write")
