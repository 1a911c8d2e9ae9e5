"""Tests of the replay page in a browser. tests/sim/report tests its data."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from feedmesh.sim.report.html import render_replay
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import load_scenario
from feedmesh.sim.scenario.steps import Offset, Skew
from tests.web.accessibility import find_accessibility_violations
from tests.web.pages import (
    PHONE_VIEWPORT,
    XSS_PAYLOADS,
    expect_focus,
    expect_match,
    expect_texts,
    fits_viewport_width,
    get_background_color,
    get_texts,
    has_no_injected_content,
)

LONG_NAME = "warehouse-in-frankfurt-8"
LARGE_MESH = {
    "defaults": {"events": {"ringSize": 10}},
    "nodes": [*(f"node-{number}" for number in range(1, 8)), LONG_NAME],
    "steps": [
        {"cut": {"from": "node-1", "to": LONG_NAME, "mode": "reset"}},
        {"degrade": {"from": "node-1", "to": LONG_NAME, "latency": "200ms"}},
        {"partition": {"groups": [["node-2"], ["node-3", "node-4"]], "mode": "reset"}},
        {"proxy": {"from": "node-5", "to": "node-6", "status": 502}},
        {"diskFault": {"node": "node-7", "full": True}},
        {"pause": {"node": "node-6", "duration": "8s"}, "background": True},
        {"publish": {"node": LONG_NAME, "count": 25, "every": "100ms"}},
        {"wait": "5s"},
        {"heal": "all"},
    ],
}


@pytest.fixture
def open_replay(request, tmp_path):
    def open_scenario(scenario):
        file = tmp_path / "replay.html"
        file.write_text(render_replay(simulate(scenario)), encoding="utf-8")
        page_fixture = "portable_page" if "portable_page" in request.fixturenames else "page"
        request.getfixturevalue(page_fixture).goto(file.as_uri())

    return open_scenario


def step_to_caption(page, caption):
    for _ in range(50):
        page.keyboard.press("ArrowRight")
        if caption in get_texts(page, "#caption")[0]:
            return
    pytest.fail(f"no caption contains {caption!r} within 50 steps")


def get_icon_names(page):
    return page.locator("#lanes .scene [data-icon]").evaluate_all(
        "icons => icons.map(icon => icon.dataset.icon)"
    )


def test_findings_lanes_and_ring_show_loss_and_keyboard_steps_through_it(portable_page, open_replay):
    page = portable_page
    open_replay("ring-overflow")

    expect_match(page, "#findings", "15 events from b never reached a")
    for text in (
        "partition: a . b",
        "15 never reach a",
        "evicted from b's ring of 10",
        "10 arrive",
        "60 s pass",
    ):
        expect_match(page, "#lanes .labels text", text)
    expect_texts(page, "#lanes .lost text", ["15 lost"])
    expect_texts(page, ".cursor", ["a: cursor expired, 15 lost"])

    page.keyboard.press("Home")
    step_to_caption(page, "partition")
    expect_texts(page, ".cursor", ["a: up to date"])
    expect_match(page, "#source [aria-current]", "partition:")
    expect_match(page, "#link-states", "partition: a . b")
    step_to_caption(page, "feed:down")
    expect_match(page, "#link-states", "down connection refused.*a follows b")
    step_to_caption(page, "loses an unread event")
    expect_texts(page, ".cursor", ["a: cursor expired, 1 lost"])
    page.keyboard.press("Shift+ArrowLeft")
    expect_texts(page, ".cursor", ["a: 10 behind"])

    page.keyboard.press("End")
    expect_texts(page, ".cursor", ["a: up to date, 15 lost"])
    page.press("#findings button", "Enter")
    expect_focus(page, "#inspector-title")
    expect_match(page, ".envelope", "event 1$")
    expect_texts(page, ".selected .cursor", ["a: cursor expired, 15 lost"])
    for _ in range(2):
        page.keyboard.press("Tab")
    expect_focus(page, "#previous")
    for _ in range(5):  # This is past the node's first event.
        page.keyboard.press("Enter")
    expect_match(page, "#pager-text", "^1 of")
    expect_focus(page, "#previous")
    page.keyboard.press("Escape")
    expect_focus(page, "#findings button")

    page.click("#step-forward")
    page.keyboard.press("Space")
    expect_texts(page, "#play", ["Pause"])
    page.keyboard.press("End")
    expect_texts(page, "#play", ["Play"])


def test_pointer_seeks_and_selects_and_page_needs_no_network(page, open_replay):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    open_replay("ring-overflow")
    assert requests == [page.url]
    assert sorted(get_icon_names(page)) == ["down", "fault", "gap", "lost", "up"]

    bar = page.locator("#lanes .application.lost").bounding_box()
    page.mouse.move(bar["x"] + 10, bar["y"] + 5)
    page.mouse.down()
    page.mouse.move(bar["x"] + bar["width"] - 10, bar["y"] + 5)
    page.mouse.up()
    expect(page.locator(".cursor")).to_have_text(re.compile("a: cursor expired, [34] lost"))
    expect(page.locator("#inspector")).to_be_hidden()

    page.locator("#lanes .labels text", has_text="10 arrive").click()
    expect(page.locator(".envelope")).to_contain_text("event 16")
    expect(page.locator(".cursor")).to_have_text("a: up to date, 15 lost")
    page.locator("#scrubber").fill("0")
    expect(page.locator("#clock")).to_have_text("0:00.000")

    page.expected_errors += ["TrustedHTML", "Content Security Policy"]
    assert page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch { return true } }")
    refused = """() => new Promise(resolve => {
        addEventListener("securitypolicyviolation", e => e.effectiveDirective === "connect-src" && resolve(true));
        fetch("data:,").then(() => resolve(false), () => {});
    })"""
    assert page.evaluate(refused)


def test_selected_event_shows_envelope_and_highlights_its_root_across_nodes(page, open_replay):
    scenario = load_scenario("forward-over-three-nodes")
    open_replay(replace(scenario, steps=(Skew(node="c", by_s=Offset(3600)), *scenario.steps), source=None))

    page.locator("#lanes .labels text", has_text="task:started").click()

    expect(page.locator(".envelope")).to_contain_text(re.compile("node.*c.*type.*task:started"))
    expect(page.locator(".tree .node")).to_have_text(["a", "b", "c", "c"])
    expect(page.locator(".tree [data-depth='2']")).to_have_count(2)
    lanes = page.locator("circle.highlighted").evaluate_all("all => all.map(dot => dot.getAttribute('cy'))")
    assert (len(lanes), len(set(lanes))) == (4, 3)
    expect(page.locator(".tree")).not_to_contain_text("min")
    page.keyboard.press("Tab")
    page.press(".tree button >> nth=0", "Enter")
    expect_focus(page, ".tree [aria-current]", "^aforward")
    page.keyboard.press("Escape")
    expect(page.locator("circle.highlighted")).to_have_count(0)


def test_violation_and_each_evidence_row_open_their_own_event(portable_page, open_replay):
    page = portable_page
    open_replay("fault-01-no-cursor-yet")

    expect_match(page, "#problem", "agentx violates no-silent-loss")
    expect_match(page, ".envelope", "event 1$")
    expect_match(page, "#lanes .labels text", "200 never reach agentx, with no feed:gap")
    expect_texts(page, "#lanes .evidence", ["1", "2", "3"])
    for row, number, count in ((2, 200, 200), (3, 201, 300), (1, 1, 1)):
        page.press(f"#evidence li:nth-child({row}) button", "Enter")
        expect_match(page, ".envelope", f"event {number}$")
        expect_match(page, "[data-ring=source]", f"holds {count} event")
        expect_focus(page, "#evidence [aria-current]", f"event {number}$")


def test_large_mesh_shows_each_fault_and_link_without_hovering(page, open_replay):
    open_replay(LARGE_MESH)
    fault_texts = ["node-1 cannot reach", "degrade:", "partition:", "502", "full disk", "node-6 is paused"]

    expect(page.locator("#lanes .labels .warning:not(.strong)")).to_contain_text(fault_texts)
    expect(page.locator("#fault-list [aria-current]")).to_contain_text(fault_texts)
    expect(page.locator("#link-grid [scope=row]")).to_have_text(LARGE_MESH["nodes"])
    expect(page.locator("#link-key")).to_contain_text("down")
    expect_match(
        page, "#link-states li", f"down connection refused.*cannot reach.*degrade.*node-1 follows {LONG_NAME}"
    )
    expect_match(page, "#link-states li", "down HTTP 502.*node-5 follows node-6")
    expect_match(page, "#link-states li", "node-2 follows node-3, node-4; node-3, node-4 follow node-2")

    page.click("#findings button >> nth=0")
    expect(page.locator(f"[data-ring={LONG_NAME}] .cursor.bad")).to_be_in_viewport(ratio=1)
    assert find_accessibility_violations(page) == []

    scene = page.query_selector("#lanes .scene")
    page.locator("#fault-list button").first.click()
    assert scene.evaluate("scene => scene.isConnected"), "seeking must not redraw the lanes"
    for _ in range(2):
        page.keyboard.press("+")
    expect(page.locator("#lanes .labels")).to_contain_text("feed:down about node-2")

    page.set_viewport_size(PHONE_VIEWPORT)
    assert fits_viewport_width(page)
    assert page.evaluate(
        "[...document.querySelectorAll('.cursors')].every(it => it.scrollWidth <= it.clientWidth)"
    )


def test_axis_compresses_idle_time_and_expands_bursts(page, open_replay):
    steps = [{"publish": "a"}, {"wait": "10m"}, {"publish": {"node": "a", "count": 1000}}]
    open_replay({"nodes": ["a", "b"], "steps": steps})

    one, burst = (mark.bounding_box() for mark in page.locator("#lanes .application").all())
    expect(page.locator("#lanes .application text")).to_have_text("1,000")
    expect(page.locator("#lanes .labels")).to_contain_text("10 min pass")
    assert burst["width"] > 100
    assert burst["x"] - one["x"] < 1280 / 2
    assert page.locator("#lanes *").count() < 200


def test_extra_fault_is_named_and_one_timestamp_spans_its_simultaneous_items(page, open_replay):
    extra_fault = {"kind": "crash", "node": "a", "at": 2.5}
    open_replay(
        {
            "nodes": ["a", "b"],
            "extraFault": extra_fault,
            "steps": [*[{"publish": "a"}, {"announce": {"node": "a", "text": "x"}}] * 3, {"wait": 3}],
        }
    )

    expect(page.locator("#findings")).to_contain_text("Extra fault: a crashes at 2.5 s.")
    page.locator("#source button", has_text="announce").last.click()
    expect(page.locator("#clock")).to_have_text("0:01.000")
    playhead_x = page.locator("#playhead").bounding_box()["x"]
    brackets = [bracket.bounding_box() for bracket in page.locator(".ruler .bracket").all()]
    [bracket] = (it for it in brackets if it["x"] - 2 <= playhead_x <= it["x"] + it["width"] + 2)
    label = page.locator("#lanes .time", has_text="0:01.000").bounding_box()
    assert label["x"] + label["width"] / 2 == pytest.approx(bracket["x"] + bracket["width"] / 2, abs=2)


def test_markup_in_scenario_is_rendered_as_text(page, open_replay):
    steps = [{"announce": {"node": "a", "text": text}} for text in XSS_PAYLOADS]
    open_replay({"name": XSS_PAYLOADS[0], "about": XSS_PAYLOADS[1], "nodes": ["a", "b"], "steps": steps})

    expect(page.locator("h1")).to_have_text(XSS_PAYLOADS[0])
    page.locator("#lanes .application").first.click()
    for text in XSS_PAYLOADS:
        expect(page.locator(".envelope")).to_contain_text(text)
        if text != XSS_PAYLOADS[-1]:
            page.click("#next")
    assert has_no_injected_content(page)


def test_failed_run_with_history_and_consumer_fits_phone_in_both_color_schemes(page, open_replay):
    page.set_viewport_size(PHONE_VIEWPORT)
    nodes = {"a": {"consumers": {"counter": {"takes": "1s"}}}, "b": {"events": {"ringSize": 2}}}
    steps = [
        {"publish": {"node": "b", "count": 10}},
        {"wait": "4.5s"},
        *({"expect": {"node": "a", "kind": kind}} for kind in ("announce", "task", "run")),
        {"upgrade": {"node": "b", "to": "agentx-0.54"}},
    ]
    open_replay({"defaults": {"events": {"history": True}}, "nodes": nodes, "steps": steps})

    expect(page.locator("#verdict")).to_have_text("failed")
    expect(page.locator("#problem")).to_contain_text("An expectation failed")
    expect(page.locator("#source li.bad [aria-current]")).to_contain_text("announce")
    expect(page.locator(".consumer")).to_have_text("consumer counter: 4 handled, 6 waiting")
    expect(page.locator("[data-ring=b] .stored")).to_have_text("in the history")
    expect(page.locator("#lanes .labels")).to_contain_text("agentx-0.54")
    page.press("#findings .more button", "Enter")
    expect_focus(page, "#findings button", "kind: run")
    assert fits_viewport_width(page)
    light = get_background_color(page)
    page.emulate_media(color_scheme="dark")
    assert get_background_color(page) != light
    assert find_accessibility_violations(page) == []
