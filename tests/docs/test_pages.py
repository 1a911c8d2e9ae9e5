"""Runs the examples and checks the links in the README and docs/, and tests the example runner."""

import re
from pathlib import Path

import pytest

from tests.docs.runner import parse_blocks, run_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES_WITH_EXAMPLES = [
    page for page in PAGES if any(block.is_executable for block in parse_blocks(page.read_text()))
]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_on_a_page_work(page, tmp_path):
    status, output = run_page(page.read_text(), tmp_path)
    print(output)
    assert status == 0, f"{page.name} failed in the last block that its output names"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_point_to_existing_files(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "block",
    [
        "```sh\nfalse\ntrue\n```",
        "```sh\nfalse | cat\n```",
        "```python\n1 / 0\n```",
        "```sh\nfalse serve &\n```",
    ],
)
def test_an_example_that_fails_fails_its_page(block, tmp_path):
    status, output = run_page(f"Some words.\n\n{block}\n\n```sh\necho reached\n```\n", tmp_path)
    assert status != 0
    assert "line 3" in output
    assert "reached" not in output


def test_blocks_share_files_and_variables_and_ports_are_remapped(tmp_path):
    page = (
        '```yaml title="in/x.yaml"\nport: 18801\n```\n'
        "```sh no-test\nfalse\n```\n"
        "- In a list:\n  ```sh\n  export SEEN=$(cat in/x.yaml)\n  ```\n"
        "```python\nimport os\nprint(os.environ['SEEN'] == 'port: 18801', 18801 != 18000 + 801)\n```\n"
    )
    status, output = run_page(page, tmp_path)
    assert (status, output.splitlines()[-1]) == (0, "True True")
