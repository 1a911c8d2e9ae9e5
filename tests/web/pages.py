"""Constants and helpers shared by the dashboard and replay tests. The helpers work in both browsers."""

import re
import time
from pathlib import Path

from tests.processes.harness import TIMEOUT_S

NODE_MODULES = Path(__file__).parents[2] / "node_modules"
POLL_INTERVAL_S = 0.05
DESKTOP_VIEWPORT = {"width": 1280, "height": 900}
PHONE_VIEWPORT = {"width": 375, "height": 700}

# Chromium logs these when a connection fails, and a page cannot suppress them.
NETWORK_ERRORS = ["net::ERR_", "WebSocket connection to"]

XSS_PAYLOADS = [
    "</script><script>window.hacked = 1</script>",
    '<img src=x onerror="window.hacked = 1">',
    "<!--<script> &amp; ${window.hacked = 1} \\u003c",
]


def has_no_injected_content(page):
    return page.evaluate("window.hacked === undefined && !document.querySelector('img')")


def fits_viewport_width(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def get_background_color(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


def get_texts(page, selector):
    """Return the text of each visible element that matches the CSS `selector`."""
    get_visible_texts = """selector => [...document.querySelectorAll(selector)]
        .filter((element) => element.checkVisibility())
        .map((element) => element.textContent.replace(/\\s+/g, " ").trim())"""
    return page.evaluate(get_visible_texts, selector)


def expect_texts(page, selector, expected):
    """Wait until the visible matches of `selector` have exactly the texts in `expected`."""
    _wait_for_texts(page, selector, lambda texts: texts == expected, expected)


def expect_match(page, selector, pattern):
    """Wait until the text of a visible match of `selector` contains the regular expression `pattern`."""
    _wait_for_texts(page, selector, lambda texts: any(re.search(pattern, text) for text in texts), pattern)


def expect_focus(page, selector, pattern=""):
    expect_match(page, f":is({selector}):focus", pattern)


def _wait_for_texts(page, selector, predicate, expected):
    deadline = time.monotonic() + TIMEOUT_S
    while not predicate(texts := get_texts(page, selector)):
        assert time.monotonic() < deadline, f"{selector}: expected {expected!r}, found {texts!r}"
        time.sleep(POLL_INTERVAL_S)
