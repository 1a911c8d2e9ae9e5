"""Runs the examples of one page, in order, as one bash script in a temporary directory.

    ```yaml title="x.yaml"   any block with a title is written to that file
    ```sh                    is run, and must exit 0; a line that ends in `&` runs until the page ends
    ```python                is run in a separate process
    ```sh no-test            is skipped, as is any other block

Ports 188xx are remapped to free ports.
"""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from feedmesh.sim.real.machine import reserve_port

PAGE_TIMEOUT_S = 100

_FENCE = re.compile(r"^( *)(`{3,})(\w*)(.*)\n((?s:.*?))^\1\2 *$", re.MULTILINE)
_TITLE = re.compile(r'title="([^"]+)"')
_PORT = re.compile(r"\b188\d\d\b")
_BACKGROUND_COMMAND = re.compile(r"^(.*[^&\s]) *& *(?:#.*)?$", re.MULTILINE)

# The script waits for a background node to print its URL before it continues, as a user would.
_PRELUDE = """\
set -euo pipefail
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
wait_until_listening() {
    until grep -qs '://' "$1"; do
        kill -0 $! || { echo "the process exited before it printed its URL"; return 1; }
        sleep 0.02
    done
    rm "$1"
}
"""


@dataclass(frozen=True)
class Block:
    """A fenced code block of a page."""

    line: int
    language: str
    title: str | None
    text: str

    @property
    def is_executable(self):
        return self.title is None and self.language in ("sh", "python")


def parse_blocks(page):
    blocks = []
    for fence in _FENCE.finditer(page):
        language, info, text = fence[3], fence[4], textwrap.dedent(fence[5]) if fence[1] else fence[5]
        if "no-test" not in info:
            title = _TITLE.search(info)
            blocks.append(Block(page.count("\n", 0, fence.start()) + 1, language, title and title[1], text))
    return blocks


def run_page(page, temporary_directory):
    """Run the examples in the Markdown text `page`. Return the exit status and the combined output."""
    working_directory, script_directory = temporary_directory / "page", temporary_directory / "parts"
    working_directory.mkdir()
    script_directory.mkdir()
    (working_directory / "examples").symlink_to(Path(__file__).parents[2] / "examples")  # as in a clone
    with ExitStack() as stack:
        ports = {port: reserve_port(stack) for port in {"18800", *_PORT.findall(page)}}
        blocks = parse_blocks(_PORT.sub(lambda port: str(ports[port[0]]), page))
        script = script_directory / "page.sh"
        script.write_text(_PRELUDE + "".join(_format_as_bash(block, script_directory) for block in blocks))
        output = stack.enter_context((script_directory / "output").open("w+"))
        bash = subprocess.Popen(
            ["bash", script],
            cwd=working_directory,
            env=_build_environment(ports),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        with suppress(subprocess.TimeoutExpired):
            bash.wait(PAGE_TIMEOUT_S)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(bash.pid, signal.SIGKILL)
        return bash.wait(), (script_directory / "output").read_text(errors="replace")


def _format_as_bash(block, script_directory):
    block_path = script_directory / f"line_{block.line}"
    quoted = shlex.quote(str(block_path))
    if block.title:
        block_path.write_text(block.text)
        title = shlex.quote(block.title)
        return f'mkdir -p "$(dirname {title})"; cp {quoted} {title}\n'
    if not block.is_executable:
        return ""
    heading = f"echo '--- the block at line {block.line}'\n"
    if block.language == "python":
        block_path.write_text(block.text)
        return f"{heading}PYTHONPATH=.:$PYTHONPATH python {quoted}\n"

    def rewrite_background_command(line):
        listens = re.search(r"\b(serve|demo)\b", line[1]) and ">" not in line[1]
        return f"{line[1]} >{quoted} & wait_until_listening {quoted}" if listens else line[0]

    return heading + _BACKGROUND_COMMAND.sub(rewrite_background_command, block.text)


def _build_environment(ports):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("FEEDMESH_", "PYTEST_")) and not name.lower().endswith("_proxy")
    }
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parent / "site"),
        "DOCS_PORTS": json.dumps(ports),
    }
