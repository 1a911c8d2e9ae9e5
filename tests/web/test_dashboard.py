"""Tests of the dashboard against real node processes. They share the nodes, and each covers one user journey."""

import re
from datetime import UTC, datetime

import pytest
import trustme
from playwright.sync_api import expect

from tests.processes.harness import API_KEY, SHORT_FEED_TIMEOUTS, TOKEN, NodeProcess
from tests.processes.nginx import DOCUMENTED_LOCATION, SUB_PATH_LOCATION, run_nginx
from tests.processes.relay import Relay
from tests.web.accessibility import find_accessibility_violations
from tests.web.pages import (
    NETWORK_ERRORS,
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

ROWS = "#events .summary"
TOKENS = [
    {"name": "ops", "token": "ops-token", "permissions": ["read", "execute", "approve"]},
    {"name": "worker", "token": "worker-token", "permissions": ["execute"]},
]
BAD_GATEWAY = {"status": 502, "content_type": "text/html", "body": "<h1>Bad Gateway</h1>"}


@pytest.fixture(scope="module")
def mesh(browser, tmp_path_factory):
    """`a` has a history and serves TLS. It follows `b`, which has only a small ring, through a relay."""
    directory = tmp_path_factory.mktemp("mesh")
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "node.pem")
    b_settings = {"events": {"history": False, "ringSize": 400}, "prefix": ("env", "-u", "MESH_TOKEN")}
    with (
        NodeProcess(directory, "b", **b_settings) as b,
        Relay(b) as link,
        NodeProcess(
            directory,
            "a",
            node={"tls": {"cert": "../node.pem", "key": "../node.pem"}},
            auth={"tokens": TOKENS},
            events={"ringSize": 10},
            mesh={"peers": [{"name": "b", "url": link.url}], "feed": SHORT_FEED_TIMEOUTS},
            agents={"sleeper": {"command": ["sleep", "600"]}},
            workflows={"deploy": {"steps": [{"userTask": "Ship {{version}}", "assignedTo": ["ops"]}]}},
        ) as a,
    ):
        a.wait_until_feed_state("b", "up")
        yield a, b, link
        a.stop()  # A killed node would leave its agent running.


def open_dashboard(page, url):
    page.goto(url)
    expect_texts(page, "#connection", ["live"])


def sign_in(page, token):
    page.fill("#token", token)
    page.keyboard.press("Enter")


def publish_numbered(node, name, count, **fields):
    drafts = [{"kind": "status", "type": "status", "summary": f"{name} {n}", **fields} for n in range(count)]
    return node.post("/events/publish", events=drafts)["ids"]


def test_search_paging_tree_and_shared_url_over_tls_with_the_keyboard(portable_page, mesh):
    page, (a, b, _) = portable_page, mesh
    tag = type(page).__name__  # Each browser has its own events.
    a.publish(summary=f"not rare,{tag}", kind="rare")
    [root] = a.publish(summary="the cause", kind=f"rare,{tag}", ref=f"PR 7/{tag}")
    ids = publish_numbered(a, f"step-{tag}", 210, rootId=root, parentId=root)
    assert a.url.startswith("https://")
    open_dashboard(page, a.url)

    # The menus and the search reach events that are neither on the page nor in the ring.
    page.select_option("#kind", f"rare,{tag}")
    expect_texts(page, ROWS, ["the cause"])
    page.click("#clear-filters")
    expect_focus(page, "#search")
    page.fill("#search", f"pr 7/{tag}")
    expect_texts(page, ROWS, ["the cause"])
    b.publish(summary="no match", ref=f"xPR 7/{tag}")
    b.publish(summary="live match", ref=f"Pr 7/{tag.upper()}")
    expect_texts(page, ROWS, ["live match", "the cause"])

    page.fill("#search", f"step-{tag}")
    expect_texts(
        page, "#events li:is(:first-child, :last-child) .summary", [f"step-{tag} {n}" for n in (209, 10)]
    )
    page.focus("#time-range summary")
    for key, selector, text in (("Tab", ".row", " 209$"), ("End", ".row", " 10$"), ("Tab", "#newer", "")):
        page.keyboard.press(key)
        expect_focus(page, selector, text)
    page.press("#older", "Enter")
    expect_texts(page, ROWS, [f"step-{tag} {n}" for n in reversed(range(10))])
    expect_focus(page, "#older")

    page.press("#events li:last-child .row", "Enter")
    expect_texts(page, "#tree [data-depth='0'] .summary", ["the cause"])
    page.press("#tree .expander", "Enter")
    expect_focus(page, "#tree button", f"step-{tag} 101")
    b.publish(summary="its effect", rootId=root, parentId=ids[101])
    expect_texts(page, "#tree [data-depth='2'] .summary", ["its effect"])
    expect_focus(page, "#tree button", f"step-{tag} 101")
    page.keyboard.press("Enter")
    expect_match(page, "#envelope", ids[101])
    shared_url = page.evaluate("location.href")
    page.keyboard.press("Escape")
    expect_focus(page, "#events .row", f"step-{tag} 0$")

    page.goto("about:blank")
    open_dashboard(page, shared_url)
    expect_match(page, "#envelope", ids[101])
    expect_match(page, "#tree [aria-current]", f"step-{tag} 101")
    expect_texts(page, ROWS, [f"step-{tag} {n}" for n in reversed(range(10))])
    assert page.evaluate("""() => {
        const getBounds = (selector) => document.querySelector(selector).getBoundingClientRect();
        const [row, tree] = ["#tree [aria-current]", "#tree ol"].map(getBounds);
        return row.top >= tree.top && row.bottom <= tree.bottom;
    }""")
    assert get_texts(page, "#incomplete-tree") == []
    a.publish(summary="orphan", rootId=root, parentId="missing")
    expect_match(page, "#incomplete-tree", "lacks 1 parent event")
    page.set_viewport_size(PHONE_VIEWPORT)
    assert fits_viewport_width(page)


def test_approving_and_cancelling_behind_nginx_under_a_sub_path(portable_page, mesh, tmp_path):
    page, (a, _, _) = portable_page, mesh
    run_ids = [a.post("/workflows/deploy/runs", input={"version": f"v{n}"})["runId"] for n in range(3)]
    a.post("/reminders", id=str(tmp_path), title="Take a nap", agent="sleeper", due="2020-01-01")
    location = SUB_PATH_LOCATION.replace("http://", "https://")
    with run_nginx(tmp_path, location, a.port) as proxy_url:
        page.goto(f"{proxy_url}/mesh")
        expect_focus(page, "#token")
        sign_in(page, "x" * 9000)
        expect_match(page, "#token-refused", "longer than 4096 bytes")
        sign_in(page, "wrong, naïve 🔑")
        expect_texts(page, "#token-refused", ["The node rejected that token."])
        sign_in(page, " worker-token ")
        expect_match(page, "#permissions", "need the read permission")
        expect_match(page, "#approvals", "need the approve permission.*Ship v0")
        assert get_texts(page, "#approvals button, #live") == []

        sign_in(page, "ops-token")
        expect_texts(page, "#connection", ["live"])
        expect_focus(page, "#use-token", "ops")
        expect_texts(page, "#audience", ["Sending a note needs the publish permission."])
        expect_match(page, "#peers", "heard")  # The panels below it no longer move.
        page.click("[aria-label='Approve: Ship v0']", click_count=2)
        expect_match(page, "#question", 'Approve “Ship v0”.*version: "v0"')
        page.press("#confirm", "Enter")
        expect_texts(page, "#approvals strong", ["Ship v1", "Ship v2"])
        expect_focus(page, "#approvals button, #approvals")
        for button in (
            "[aria-label='Reject: Ship v1']",
            f"[data-key='Cancel run {run_ids[2]}']",
            "#tasks button + button",
        ):
            page.press(button, "Enter")
            page.click("#confirm", click_count=2)
            expect_texts(page, "#confirmation", [])
        expect_texts(page, "#runs .status", ["canceled", "failed", "completed"])
        expect_texts(page, "#tasks li", ["No task is running or queued."])
        assert a.get(f"/runs/{run_ids[0]}")["steps"][0]["submittedBy"] == "ops"
        assert a.get("/traces")["traces"][0]["status"] == "canceled"

        open_dashboard(page, f"{proxy_url}/mesh/")  # A reload does not ask again.
        page.click("#use-token")
        page.click("#forget-token")
        expect_texts(page, "#connection", ["no access"])
        page.goto("about:blank")


def test_losses_and_outages_stay_visible_under_a_filter_and_traffic_until_dismissed(page, mesh):
    a, b, link = mesh
    page.clock.set_system_time(datetime(2001, 1, 1, tzinfo=UTC))  # Ages must not use this clock.
    open_dashboard(page, f"{a.url}/#kind=none&node=a")
    incidents, peer = page.locator("#incident-list li"), page.locator("[data-peer=b]")

    link.intercept = lambda request: b"HTTP/1.1 401 No\r\ncontent-length: 0\r\n\r\n"
    link.reset_connections()
    expect(peer).to_contain_text(re.compile("down.*401"))
    expect(incidents.filter(has_text=re.compile("from b is down since .*401"))).to_be_visible()
    publish_numbered(b, "burst", 500)
    link.heal()
    expected_texts = [
        re.compile("a may lack events that b published"),
        re.compile("was down for .* may have been lost"),
    ]
    expect(incidents).to_have_text(expected_texts)
    expect(peer).to_contain_text(re.compile(r"up.*last gap \d+ s ago"))
    page.reload()
    expect(incidents).to_have_text(expected_texts)
    expect(page.locator("#incident-count")).to_have_text("1 gap")
    expect(page.locator("#events-status")).to_have_text("The node has no matching events.")
    expect(page.locator("#events-status")).to_be_in_viewport()
    page.emulate_media(color_scheme="dark")
    assert find_accessibility_violations(page) == []

    incidents.first.get_by_role("button").press("Enter")
    expect(incidents.get_by_role("button")).to_be_focused()
    page.reload()
    expect(incidents).to_have_text(expected_texts[1:])

    # A later incident of the same feed does not replace one that has not been dismissed.
    gap_count = page.locator("#incident-count")
    for expected_count in ("1 gap", "2 gaps"):
        link.cut()
        expect(gap_count).to_contain_text("1 down")
        publish_numbered(b, "burst", 500)
        link.heal()
        expect(gap_count).to_have_text(expected_count)
    page.reload()
    expect(incidents.locator("summary")).to_contain_text(["1 earlier gap", "earlier outages"])
    incidents.locator("summary").first.press("Enter")
    incidents.last.get_by_role("button").click()
    expect(incidents.locator("p:visible")).to_have_text([expected_texts[0]] * 2)


def test_incidents_beyond_the_limits_are_reported_and_clock_jumps_reorder_nothing(page, mesh):
    open_dashboard(page, f"{mesh[0].url}/#kind=none")
    subjects = page.evaluate("""async () => {
        const incidents = new (await import("./web/dashboard/incidents.js")).Incidents(() => {});
        const add = (node, type, peer, ms) => incidents.addEvents(
            [{ kind: "mesh", type, node, at: new Date(ms).toJSON(), summary: "", data: { peer } }], true);
        for (let index = 0; index < 101; index++) add("b", "feed:gap", `peer-${index}`, index);
        add("a", "feed:gap", "b", 9000);
        add("a", "feed:down", "b", 8000);
        add("a", "feed:up", "b", 9000);
        add("a", "feed:down", "b", 1000);
        incidents.setPeers([{ peer: "b", feed: { state: "down" } }]);
        return Object.fromEntries(incidents.listIncidents());
    }""")
    assert "omits some gaps" in subjects["omitted"][0]["text"]
    assert len(subjects['["loss","a","b"]']) == 1
    assert [incident["type"] for incident in subjects['["outage","b"]']] == ["ended outage", "outage"]


def test_disconnection_restart_and_proxy_errors_are_stated_and_lose_no_rows(page, mesh, tmp_path):
    a, b, link = mesh
    page.expected_errors += [*NETWORK_ERRORS, "status of 502"]
    with run_nginx(tmp_path, DOCUMENTED_LOCATION, int(link.url.rpartition(":")[2])) as proxy_url:
        page.goto(proxy_url)
        expect(page.locator("#permissions")).to_contain_text("This node has no token")
        expect(page.locator("#token")).to_be_hidden()
        link.cut()
        expect(page.locator("#disconnected")).to_contain_text("the proxy cannot reach the node")
        link.heal()
        page.goto("about:blank")

    b.publish(summary="plum before")
    page.route("**/events/search?*", lambda route: route.fulfill(**BAD_GATEWAY))
    page.clock.install()
    page.set_viewport_size(PHONE_VIEWPORT)
    open_dashboard(page, link.url)
    expect(page.locator("#events-failed")).to_contain_text("Could not load past events")
    expect(page.locator("#events-status")).to_be_hidden()
    page.unroute("**/events/search?*")
    expect(page.locator(ROWS).first).to_have_text("plum before")

    page.locator("#audit").scroll_into_view_if_needed()
    link.cut()
    expect(page.locator("#disconnected")).to_be_in_viewport()
    expect(page).to_have_title(re.compile("disconnected"))
    b.publish(summary="plum meanwhile")
    link.heal()
    expect(page.locator("#incident-list")).to_contain_text("This page was disconnected")
    plums = page.locator(ROWS, has_text="plum")
    expect(plums).to_have_text(["plum meanwhile", "plum before"])

    link.freeze()
    page.clock.fast_forward(60_000)
    expect(page.locator("#disconnected")).to_contain_text(re.compile("timed out|did not respond in time"))
    link.cut()
    b.stop()
    b.start()
    b.publish(summary="plum after")
    link.heal()
    expect(page.locator("#incident-list")).to_contain_text("The node restarted")
    page.fill("#search", "plum")
    expect(page.locator("#events-status")).to_contain_text("may lack some from before")
    page.fill("#search", "")
    expect(plums).to_have_text(["plum after", "plum meanwhile", "plum before"])
    a.wait_until_feed_state("b", "up")


def test_forms_pause_time_range_and_markup(page, mesh):
    a, _, _ = mesh
    page.expected_errors += ["status of 400", "status of 401", "status of 502"]
    a.request("PUT", "/consumers/indexer", json={"cursor": "now"})
    events = [{"category": "skill", "event": "skill.invoke", "source": "cli"}] * 3
    a.request(
        "POST", "/api/events/batch", json={"events": events}, headers={"authorization": f"Bearer {API_KEY}"}
    )
    open_dashboard(page, f"{a.url}/#node=a&text=hacked")
    rows = page.locator(ROWS)
    for text in XSS_PAYLOADS:
        a.publish(summary=text, kind=text[:40], type=text, agentId=text, ref=text)
        rows.get_by_text(text).first.click()
        expect(page.locator("#envelope dd").get_by_text(text, exact=True)).to_have_count(
            4 + (len(text) <= 40)
        )
        a.post("/mesh/announce", text=text)
        expect(page.locator("#announcements p").first).to_have_text(text)
    assert has_no_injected_content(page)
    expect(page.locator("#consumers")).to_contain_text(re.compile(r"indexer lag: [1-9]\d* events"))

    for key, message in ("x" * 9000, "not a key"), (TOKEN, "The node rejected that key."):
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.locator("#audit-failed")).to_contain_text(message)
    page.fill("#key", API_KEY)
    page.press("#key", "Enter")
    expect(page.locator("#counts li", has_text="skill.invoke")).to_have_text("skill.invoke3")

    expect(page.locator("#audience")).to_have_text("No node follows this one now.")
    page.fill("#text", "x" * 2001)
    page.press("#text", "Enter")
    expect(page.locator("#not-sent")).to_contain_text(re.compile("Not sent: .*2,?000"))
    expect(page.locator("#text")).to_have_value("x" * 2001)
    page.route("**/mesh/announce", lambda route: route.fulfill(**BAD_GATEWAY))
    page.fill("#text", "Lunch is here")
    page.press("#text", "Enter")
    expect(page.locator("#not-sent")).to_contain_text("Perhaps not sent")
    assert find_accessibility_violations(page) == []
    a.post("/mesh/announce", text="Lunch is here")  # as if the proxy had passed the request on
    expect(page.locator("#not-sent")).to_be_hidden()
    expect(page.locator("#text")).to_have_value("")
    page.unroute("**/mesh/announce")
    page.fill("#by", "ops")
    page.fill("#text", "Tea")
    page.press("#text", "Enter")
    expect(page.locator("#announcements p").first).to_have_text("ops: Tea")

    # The list pauses instead of removing the row that has the keyboard focus.
    page.press("#time-range summary", "Tab")
    focused_id = page.evaluate("document.activeElement.dataset.key")
    a.publish(200, summary="hacked again")
    expect(page.locator("#pause")).to_have_text("Resume (200 new)")
    expect(page.locator(f"#events [data-key='{focused_id}']")).to_be_focused()
    page.click("#pause")
    expect(rows).to_have_count(200)

    page.click("#time-range summary")
    page.fill("#until", "2020-01-01T00:00")
    expect(page.locator("#events-status")).to_contain_text("The node has no matching events.")
    assert "until=20" in page.url
    page.goto(f"{a.url}/#since=never")
    expect(page.locator("#events-failed")).to_have_text(re.compile(r"must be an ISO time.*'never'\.$"))
    page.set_viewport_size(PHONE_VIEWPORT)
    assert fits_viewport_width(page)
    light = get_background_color(page)
    page.emulate_media(color_scheme="dark")
    assert get_background_color(page) != light
    older_label = page.evaluate(
        "import('./web/dashboard/clock.js').then((it) => it.formatTime(Date.now() - 86_400_000))"
    )
    assert re.search(r"[A-Z][a-z]{2} \d+.*\d\d:\d\d:\d\d", older_label)


def test_rejected_cursor_is_shown_as_a_gap_and_the_stream_continues(page, mesh):
    a, _, _ = mesh
    page.expected_errors += [*NETWORK_ERRORS, "status of 400", "response code: 400"]
    # Only the first WebSocket is a stub. It sends a cursor that the node does not accept.
    page.add_init_script("""
        const RealWebSocket = WebSocket;
        window.WebSocket = function () {
            window.WebSocket = RealWebSocket;
            this.close = () => {};
            const data = JSON.stringify({ events: [], cursor: "17", node: "a", heartbeat: 15 });
            setTimeout(() => { this.onmessage({ data }); this.onclose(); });
        };
    """)
    page.goto(f"{a.url}/#text=quince")
    expect(page.locator("#incident-list")).to_contain_text("rejected this page's cursor")
    a.publish(summary="quince after")
    expect(page.locator(ROWS)).to_have_text(["quince after"])


def test_node_serves_dashboard_with_strict_csp_and_no_demo_assets(mesh):
    a, _, _ = mesh
    policy = a.request("GET", "/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    for path in (
        "/web/demo/controls.js",
        "/controls",
        "/web/common/..%2Fdemo%2Fcontrols.js",
        "/web/common/no.js",
    ):
        assert a.request("GET", path).status_code == 404
