"""Standard SSE clients resume the feed after a disconnect without any feedmesh client code."""

import subprocess
from pathlib import Path

from tests.processes.harness import NodeProcess, wait_until
from tests.processes.relay import Relay
from tests.web.pages import NETWORK_ERRORS

STREAM_PATH = "/events?format=envelope&kind=status"
SUBSCRIBE_SCRIPT = """url => {
    window.received = [];
    const source = new EventSource(url);
    source.addEventListener("open", () => received.push("open"));
    source.addEventListener("cursor", () => received.push("cursor"));
    source.addEventListener("gap", () => received.push("gap"));
    source.addEventListener("envelope", ({ data }) => received.push(JSON.parse(data).id));
}"""
# A client waits 3 s before it reconnects, unless an earlier response has set a shorter `retry`.
SHORT_RETRY_RESPONSE = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\nretry: 50\n\n"
)


def test_chromium_and_npm_clients_resume_after_disconnect_and_crash_without_loss(page, node_js, tmp_path):
    page.expected_errors += [*NETWORK_ERRORS, "status of 404"]  # The second is for `/favicon.ico`.
    output = tmp_path / "received"
    # Keyed by whether the client is Chromium.
    pending_responses = {True: SHORT_RETRY_RESPONSE, False: SHORT_RETRY_RESPONSE}

    def get_received_lines():
        return {"chromium": page.evaluate("received"), "npm": output.read_text().split()}

    def wait_until_both_receive(line, times=1):
        wait_until(lambda: all(lines.count(line) >= times for lines in get_received_lines().values()))

    def send_short_retry_once(request):
        return pending_responses.pop(b"Chrome" in request, None) if STREAM_PATH.encode() in request else None

    with NodeProcess(tmp_path, "a") as a, Relay(a) as relay, output.open("w") as file:
        relay.intercept = send_short_retry_once
        a.publish(summary="before anyone listens")
        argv = [node_js, Path(__file__).with_name("follow.js"), relay.url + STREAM_PATH]
        with subprocess.Popen(argv, stdout=file) as client:
            try:
                page.goto(relay.url + "/health")
                page.evaluate(SUBSCRIBE_SCRIPT, STREAM_PATH)
                wait_until_both_receive("open", times=2)
                wait_until_both_receive("cursor")

                relay.cut()  # Before the first event, the opening frame's cursor is the only one.
                ids = a.publish(20)
                relay.heal()
                wait_until_both_receive(ids[-1])

                ids += a.publish(300)  # Some of these may be in flight at the cut.
                relay.cut()
                ids += a.publish(300)
                a.kill()
                a.start()
                relay.heal()
                wait_until_both_receive(ids[-1])
                ids += a.publish(20)
                wait_until_both_receive(ids[-1])
            finally:
                client.kill()

        for name, lines in get_received_lines().items():
            assert lines.count("open") == 4, name
            assert [line for line in lines if line not in ("open", "cursor")] == ids, name
