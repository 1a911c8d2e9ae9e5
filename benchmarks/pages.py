"""The HTML replay of a very large run, and the dashboard of a busy node.

A measurement in Chromium is the CPU time of the page's main thread: scripts, styles, layout and painting.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx
from playwright.sync_api import Page, sync_playwright

from benchmarks.harness import Measurement, measure_min_seconds, run_node
from feedmesh.sim.report.html import render_replay
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import load_scenario

SLOW = True
_ROUND_STEPS = [
    {"publish": {"node": "all", "count": 10, "every": "300ms"}},
    {"partition": {"random": 2, "mode": "reset"}},
    {"publish": {"node": "all", "count": 400}},
    {"publish": {"node": "random", "count": 1800}},
    {"wait": "20s"},
    {"heal": "all"},
    {"restart": "random"},
    {"wait": "90s"},
]
_SCENARIO = {"name": "50,000 events", "nodes": 20, "steps": [{"repeat": {"times": 5, "steps": _ROUND_STEPS}}]}

_FRAME_MS = 1000 / 60
# One action in each frame.
_ACTION_SCRIPT = """async ([times, action]) => {
    const scrubber = document.getElementById("scrubber");
    for (let i = 0; i < times; i++) {
        if (action === "scrub") {
            scrubber.value = i / times;
            scrubber.dispatchEvent(new Event("input"));
        } else if (action === "zoom") {
            document.getElementById(i % 6 < 3 ? "zoom-in" : "zoom-out").click();
        } else {
            document.querySelectorAll("#lanes .application")[i].dispatchEvent(new Event("click", { bubbles: true }));
        }
        await new Promise(requestAnimationFrame);
    }
}"""


def collect_measurements() -> Iterator[Measurement]:
    result = simulate(load_scenario(_SCENARIO))
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "replay.html")
        writing_s = measure_min_seconds(
            lambda: file.write_bytes(render_replay(result).encode()), attempt_count=1
        )
        yield Measurement(
            "write the replay of 50,000 events on 20 nodes",
            writing_s,
            "s",
            baseline=result.wall_seconds,
            baseline_label="simulating and checking the run",
        )
        yield Measurement("its size", file.stat().st_size / 1e6, "MB")
        if chromium := shutil.which("chromium"):
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=chromium)
                yield from _measure_replay(browser.new_page(viewport={"width": 1440, "height": 1300}), file)
                yield _measure_dashboard(browser.new_page())


def _measure_replay(page: Page, file: Path) -> Iterator[Measurement]:
    def measure_action_ms(action: str, times: int) -> float:
        return _measure_cpu_ms(page, lambda: page.evaluate(_ACTION_SCRIPT, [times, action])) / times

    yield Measurement("open it", _measure_cpu_ms(page, lambda: page.goto(file.as_uri())), "ms")
    yield Measurement(
        "a frame, scrubbing all of it in five seconds",
        measure_action_ms("scrub", 300),
        "ms",
        target=_FRAME_MS,
    )
    yield Measurement("zoom it", measure_action_ms("zoom", 12), "ms")
    yield Measurement("select an event in it", measure_action_ms("select", 12), "ms")


def _measure_dashboard(page: Page) -> Measurement:
    def publish_burst() -> None:
        for batch in range(10):
            events = [{"kind": "status", "type": "status", "summary": f"{batch}-{n}"} for n in range(5000)]
            httpx.post(f"{server.url}/events/publish", json={"events": events}, trust_env=False)
        page.wait_for_function(
            "() => document.querySelector('#events .summary').textContent === '9-4999'", polling=100
        )

    with run_node("a") as server:
        page.goto(server.url)
        page.wait_for_selector("#events .summary")
        return Measurement(
            "the dashboard receives 50,000 events at once", _measure_cpu_ms(page, publish_burst), "ms"
        )


def _measure_cpu_ms(page: Page, operation: Callable[[], object]) -> float:
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def get_thread_time_s() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return next(float(metric["value"]) for metric in metrics if metric["name"] == "ThreadTime")

    before_s = get_thread_time_s()
    operation()
    return 1000 * (get_thread_time_s() - before_s)
