"""Tests of `feedmesh demo`: its controls, and its cleanup on exit."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import httpx
import psutil
from click.testing import CliRunner
from playwright.sync_api import expect

from feedmesh.cli import main
from feedmesh.sim.scenario import load_scenario
from tests.processes.harness import TIMEOUT_S, has_exited, wait_until
from tests.web.accessibility import find_accessibility_violations
from tests.web.pages import NETWORK_ERRORS, PHONE_VIEWPORT, fits_viewport_width


@contextmanager
def run_demo(directory):
    """Yield the demo's process and dashboard URL. On exit, assert that no files or processes remain."""
    argv = [sys.executable, "-m", "feedmesh", "demo"]
    env = os.environ | {"TMPDIR": str(directory)}
    # A shell's background jobs ignore SIGINT, and the child process would inherit that.
    restore_default_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        argv, cwd=directory, env=env, stdout=subprocess.PIPE, text=True, preexec_fn=restore_default_sigint
    ) as process:
        try:
            url = process.stdout.readline().removeprefix("dashboard on ").strip()
            yield process, url
            assert process.wait(TIMEOUT_S) == 0
        finally:
            process.terminate()
    assert list(directory.iterdir()) == []
    wait_until(lambda: not find_processes_using(directory))


def find_processes_using(directory):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if any(str(directory) in argument for argument in process.info["cmdline"] or ())
        and not has_exited(process)
    ]


def test_demo_controls_inject_faults_and_sigint_cleans_up(page, tmp_path):
    page.expected_errors += NETWORK_ERRORS
    with run_demo(tmp_path) as (process, url):
        page.goto(url)
        events = page.locator("#events")
        state_badges = {name: page.locator(f"[data-peer={name}] .badge") for name in "bc"}
        for text in ("workflow release", "forwarded to coder on b", "reading"):
            expect(events).to_contain_text(text)
        expect(page.locator("#counts")).to_contain_text("system.boot")
        expect(page.locator("#approvals")).to_contain_text("Deploy 1.1 to production")

        page.fill("#search", "feed:gap")  # A short list is much cheaper to render and to check.
        page.get_by_text("Run the outage").press("Enter")
        expect(page.locator("#comparison p")).to_have_text(
            [
                re.compile("b has a history: a received 30 of 30. no gap"),
                re.compile(r"c .* [12]?\d of 30. feed:gap"),
            ]
        )
        expect(page.get_by_text("Run the outage")).to_be_focused()
        incidents = page.locator("#incident-list")
        expect(incidents).to_contain_text("a may lack events that c published")
        expect(incidents.locator("li", has_text="feed from b")).to_contain_text("It resumed with no gap.")
        peer_url = page.locator("[data-peer=b] .details").inner_text().split()[0]
        assert httpx.get(f"{peer_url}/events/recent", trust_env=False).status_code == 200

        page.get_by_label("Downgrade b").dblclick()
        page.get_by_label("Cut c").dblclick()
        expect(state_badges["c"]).to_have_text("down")
        expect(state_badges["b"]).to_have_text("old")
        expect(page.locator("#demo-failed")).to_be_hidden()
        page.get_by_label("Heal c").press("Enter")
        expect(page.get_by_label("Cut c")).to_be_focused()
        expect(state_badges["c"]).to_have_text("up")

        with httpx.Client(base_url=url, trust_env=False) as http:

            def post_control(action="cut", node="a", **headers):
                return http.post(
                    "/controls", json={"action": action, "node": node}, headers=headers
                ).status_code

            assert post_control(origin="http://other.example") == 403
            assert post_control(host="other.example") == 403
            assert post_control(forwarded="for=192.0.2.1") == 403
            assert post_control(action="explode") == 400
            assert post_control(node="z") == 404
            assert [node["isCutOff"] for node in http.get("/controls").json()["nodes"]] == [False] * 3
            assert http.get("/b/health").json() == {"error": "b runs agentx-0.54, which has no dashboard"}
            assert http.post("/controls/compare").status_code == 409

        assert len(find_processes_using(tmp_path)) >= 3
        # A request to a suspended process ends like this one, after several seconds.
        page.evaluate("""() => {
            window.realTimeout = AbortSignal.timeout;
            AbortSignal.timeout = () => AbortSignal.abort(new DOMException("", "TimeoutError"));
        }""")
        expect(page.locator("#demo-failed")).to_contain_text("does not respond")
        page.evaluate("() => { AbortSignal.timeout = realTimeout; }")
        expect(page.locator("#demo-failed")).to_be_hidden()

        process.send_signal(signal.SIGINT)
        expect(page.locator("#disconnected")).to_have_text(re.compile("^The demo has ended"))
        expect(page.locator("#demo .link.off")).to_have_count(6)
        page.set_viewport_size(PHONE_VIEWPORT)
        assert fits_viewport_width(page)
        assert find_accessibility_violations(page) == []


def test_demo_exits_after_duration_and_cleans_up(tmp_path, monkeypatch):
    """Uses one idle node, which starts faster than the demo's three."""
    monkeypatch.setattr("feedmesh.sim.demo.load_demo_scenario", lambda: load_scenario({"nodes": ["a"]}))
    monkeypatch.setattr("feedmesh.sim.demo.traffic._SOURCES", ())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = CliRunner().invoke(main, ["demo", "--for", "100ms"])
    assert result.exit_code == 0
    assert result.stdout.startswith("dashboard on http://127.0.0.1:")
    assert (list(tmp_path.iterdir()), find_processes_using(tmp_path)) == ([], [])


def test_invalid_duration_error_lists_valid_formats():
    result = CliRunner().invoke(main, ["demo", "--for", "1:30"])
    assert result.exit_code == 2
    assert "250ms" in result.output
