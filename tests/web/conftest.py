"""Fixtures for Chromium, Firefox and Node.js. If one is missing its tests are skipped, or fail in CI."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dependencies import require_dependency
from tests.processes.harness import TIMEOUT_S
from tests.web.firefox import FirefoxPage, launch_firefox
from tests.web.pages import DESKTOP_VIEWPORT, NODE_MODULES

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
DISABLED_CHROMIUM_FEATURES = (
    # Chromium renders these parts of its own window for each context, which takes a second of CPU time.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "WebUIReloadButton"),
    *("InitialWebUI", "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess"),
    # This list replaces Playwright's, so it repeats the entries that affect input or use the network.
    *("PaintHolding", "AvoidUnnecessaryBeforeUnloadCheckSync", "HttpsUpgrades", "MediaRouter", "LensOverlay"),
    *("OptimizationHints", "NetworkTimeServiceQuerying", "PreconnectToSearch", "AimEnabled"),
)
CHROMIUM_ARGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-smooth-scrolling",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    f"--disable-features={','.join(DISABLED_CHROMIUM_FEATURES)}",
]

expect.set_options(timeout=1000 * TIMEOUT_S)


def pytest_collection_modifyitems(items):
    """Run this directory first. xdist's workers steal from the end of a queue, so only one starts the browsers."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


@pytest.fixture
def node_js():
    require_dependency((NODE_MODULES / "eventsource").is_dir(), "`npm install`")
    return require_dependency(shutil.which("node"), "Node.js on PATH")


# Not session-scoped: while Playwright is running, no other test in the process can run asyncio.
@pytest.fixture(scope="package")
def browser():
    path = require_dependency(next(filter(None, map(shutil.which, BROWSERS)), None), "Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_ARGS)


@pytest.fixture
def page(browser):
    """A page that fails the test on any exception, console error or warning not in `page.expected_errors`."""
    errors = []
    with browser.new_context(viewport=DESKTOP_VIEWPORT, ignore_https_errors=True) as context:
        context.set_default_timeout(1000 * TIMEOUT_S)
        page = context.new_page()
        page.expected_errors = []
        page.on("pageerror", lambda error: errors.append(f"exception: {error.stack}"))
        page.on(
            "console", lambda message: message.type in ("error", "warning") and errors.append(message.text)
        )
        yield page
    assert_only_expected_errors(page, errors)


@pytest.fixture(scope="package")
def firefox(tmp_path_factory):
    path = require_dependency(shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox on PATH")
    with launch_firefox(path, tmp_path_factory.mktemp("firefox")) as session:
        yield session


@pytest.fixture
def firefox_page(firefox):
    """Like `page`, in Firefox."""
    firefox.log_entries.clear()
    page = FirefoxPage(firefox)
    page.expected_errors = []
    page.set_viewport_size(DESKTOP_VIEWPORT)
    yield page
    page.close()
    errors = [entry["text"] for entry in firefox.log_entries if entry["level"] in ("error", "warn")]
    assert_only_expected_errors(page, errors)


@pytest.fixture(params=["page", "firefox_page"], ids=["chromium", "firefox"])
def portable_page(request):
    """Runs a test in both browsers. It may use only the methods of `FirefoxPage`, and `tests.web.pages`."""
    return request.getfixturevalue(request.param)


def assert_only_expected_errors(page, errors):
    assert [error for error in errors if not any(text in error for text in page.expected_errors)] == []
