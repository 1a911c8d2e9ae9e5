"""A bundled page runs ordinary ES modules, and no other script."""

from playwright.sync_api import expect

from feedmesh.sim.report.html.bundle import bundle_page

FILES = {
    "index.html": '<script type="module" src="main.js"></script><p></p><script>document.title = "x"</script>',
    "main.js": """
        import greet, { first as renamed } from "./a.js";
        import * as b from './b.js';
        const { second } = await import("./b.js");
        document.querySelector("p").textContent = [greet(), renamed, b.first, second].join(" ");
    """,
    "a.js": 'import "./b.js"; export default () => "</script>é"; export let first = 1;',
    "b.js": 'export * from "./a.js"; const value = 2; export { value as second };',
}


def test_every_import_form_works_and_a_script_without_the_nonce_is_blocked(page, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    bundled = tmp_path / "bundled.html"
    bundled.write_text(bundle_page(tmp_path / "index.html", None), encoding="utf-8")
    page.expected_errors = ["Content Security Policy"]
    page.goto(bundled.as_uri())
    expect(page.locator("p")).to_have_text("</script>é 1 1 2")
    assert page.title() == ""
