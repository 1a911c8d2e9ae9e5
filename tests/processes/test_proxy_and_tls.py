"""Reaching a node through real nginx, and over TLS."""

import ssl
from urllib.parse import quote

import httpx
import pytest
import trustme

from feedmesh.transport.http.client import HttpClient
from tests.processes.harness import AUTH_HEADERS, SHORT_FEED_TIMEOUTS, TIMEOUT_S, NodeProcess, wait_until
from tests.processes.nginx import DOCUMENTED_LOCATION, SUB_PATH_LOCATION, run_nginx

# What distributions ship as `proxy_params`: HTTP/1.0 upstream, and buffering on.
DEFAULT_LOCATION = """
location /default/ {
    proxy_pass http://127.0.0.1:18800/;
    proxy_set_header Host $http_host;
    proxy_set_header X-Real-IP $remote_addr;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    proxy_set_header X-Forwarded-Proto $scheme;
}
"""


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """A directory with a private CA's certificate, `ca.pem`, and a certificate that it issued, `node.pem`."""
    directory = tmp_path_factory.mktemp("tls")
    ca = trustme.CA()
    ca.cert_pem.write_to_path(directory / "ca.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "node.pem")
    return directory


@pytest.fixture(scope="module")
def nodes(certificate_directory):
    """`plain` trusts the private CA. `secure` has a certificate from that CA, but does not trust it."""
    tls = {"cert": "../node.pem", "key": "../node.pem"}
    with (
        NodeProcess(
            certificate_directory, "plain", mesh={"ca": "../ca.pem", "feed": SHORT_FEED_TIMEOUTS}
        ) as plain,
        NodeProcess(
            certificate_directory, "secure", node={"tls": tls}, mesh={"feed": SHORT_FEED_TIMEOUTS}
        ) as secure,
    ):
        yield plain, secure


@pytest.fixture(scope="module")
def proxy(nodes, tmp_path_factory):
    """The URL of nginx, in front of `plain`."""
    locations = DOCUMENTED_LOCATION + SUB_PATH_LOCATION + DEFAULT_LOCATION
    with run_nginx(tmp_path_factory.mktemp("nginx"), locations, nodes[0].port) as url:
        yield url


@pytest.mark.parametrize("prefix", ["", "/default"], ids=["as documented", "distribution default"])
def test_client_behind_nginx_needs_token_and_events_are_not_buffered(nodes, proxy, prefix):
    node, _ = nodes
    node.reload(mesh={"feed": {"heartbeat": "1h"}})  # so that nothing else can push an event through a buffer
    with httpx.Client(base_url=proxy + prefix, trust_env=False, timeout=TIMEOUT_S) as client:
        for path in ("/events/recent", "/events", "/events?format=envelope", "/metrics"):
            assert client.get(path, headers={"x-forwarded-for": "127.0.0.1"}).status_code == 401
        assert client.get("/health").json()["mesh"] == []
        with client.stream("GET", "/events?format=envelope&kind=status", headers=AUTH_HEADERS) as stream:
            lines = stream.iter_lines()
            assert next(lines) == ": feed plain"
            for _ in range(3):
                [published] = node.publish()
                assert published in next(line for line in lines if line.startswith("data:"))


@pytest.mark.parametrize("prefix", ["", "/mesh"])
def test_documented_nginx_blocks_preserve_escapes_in_path_and_query(nodes, proxy, prefix):
    node, _ = nodes
    text = f"team{prefix}/a b?c%2F+é&d"
    node.post("/reminders", id=text, title="Later", agent="echo", due="2999-01-01")
    node.publish(kind=text)
    with httpx.Client(base_url=proxy + prefix, headers=AUTH_HEADERS, trust_env=False) as client:
        assert client.get(f"/reminders/{quote(text, safe='')}").status_code == 200
        assert len(client.get("/events/recent", params={"kind": text}).json()["events"]) == 1


def test_a_node_follows_a_peer_through_nginx_under_a_path_prefix(nodes, proxy):
    plain, secure = nodes
    secure.reload(mesh={"peers": [{"name": "plain", "url": f"{proxy}/default/"}]})
    published = plain.publish(3, kind="proxied")
    wait_until(lambda: [event["id"] for event in secure.get_events(kind="proxied")] == published)


async def test_the_websocket_works_through_nginx_as_documented(proxy):
    async with HttpClient() as client, client.open_socket(f"{proxy}/events/ws", AUTH_HEADERS) as socket:
        assert "cursor" in await socket.receive()


def test_tls_peer_is_followed_when_its_ca_is_trusted(nodes):
    plain, secure = nodes
    assert secure.url.startswith("https://")
    plain.reload(mesh={"peers": [{"name": "secure", "url": f"{secure.url}/"}], "feed": SHORT_FEED_TIMEOUTS})
    published = secure.publish(3, kind="private")
    wait_until(lambda: [event["id"] for event in plain.get_events(kind="private")] == published)


def test_untrusted_or_mismatched_certificate_marks_feed_down_with_reason(nodes):
    plain, secure = nodes
    for node, url in ((secure, secure.url), (plain, f"https://localhost:{secure.port}")):
        node.reload(mesh={"peers": [{"name": "untrusted", "url": url}]})
        assert "TLS certificate refused" in node.wait_until_feed_state("untrusted", "down")["reason"]


def test_reload_applies_renewed_certificate_and_rejects_invalid_one(nodes, certificate_directory):
    secure, path = nodes[1], certificate_directory / "node.pem"
    original_pem, renewed = path.read_bytes(), trustme.CA().issue_cert("127.0.0.1")
    for pem, expected_status in ((renewed.private_key_and_cert_chain_pem.bytes(), 200), (b"truncated", 400)):
        path.write_bytes(pem)
        assert secure.request("POST", "/reload").status_code == expected_status
        served_pem = ssl.get_server_certificate(("127.0.0.1", secure.port))
        assert served_pem.encode() == renewed.cert_chain_pems[0].bytes()
    path.write_bytes(original_pem)
    secure.reload()
