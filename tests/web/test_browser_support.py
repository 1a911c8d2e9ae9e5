"""Tests that the browser helpers report problems, so that the pages' tests can fail."""

from tests.web.accessibility import find_accessibility_violations
from tests.web.pages import expect_focus, expect_texts


def test_axe_violations_and_uncaught_exceptions_are_reported_in_firefox(firefox_page, firefox, tmp_path):
    page = firefox_page
    page.expected_errors.append("failure")
    (tmp_path / "page.html").write_text(
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>t</title><input id="a"><p hidden>a</p>'
        "<button onclick=\"this.textContent = a.value; throw new Error('failure')\">b</button>"
    )
    page.goto((tmp_path / "page.html").as_uri())
    assert [text.split(":")[0] for text in find_accessibility_violations(page)] == ["label at #a"]

    page.fill("#a", "typed")
    page.keyboard.press("Tab")
    expect_focus(page, "button")
    page.click("button")
    expect_texts(page, "p, button", ["typed"])
    assert [entry["text"] for entry in firefox.log_entries] == ["Error: failure"]
