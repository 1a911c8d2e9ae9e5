"""Runs axe-core in a page of either browser."""

from tests.dependencies import require_dependency
from tests.web.pages import NODE_MODULES

AXE_PATH = NODE_MODULES / "axe-core" / "axe.min.js"
_FIND_VIOLATIONS = """async () => {
    const { violations } = await axe.run({ resultTypes: ["violations"], preload: false });
    return violations
        .filter(({ impact }) => impact === "serious" || impact === "critical")
        .flatMap(({ id, nodes }) => nodes.map((node) => `${id} at ${node.target}: ${node.failureSummary}`));
}"""


def find_accessibility_violations(page):
    """Return a description of each serious or critical violation in the page's current state."""
    require_dependency(AXE_PATH.exists(), "`npm install`")
    if page.evaluate("window.axe === undefined"):
        # Unlike a script element, an evaluated script is not subject to the page's Content-Security-Policy.
        page.evaluate(f"() => {{ {AXE_PATH.read_text()}\n }}")
    return page.evaluate(_FIND_VIOLATIONS)
