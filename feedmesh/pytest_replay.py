"""Writes the scenario and the replay page of a failed test, for `pytest_plugin`."""

import os
import re
import shlex
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from feedmesh.sim.fuzz.failure_report import format_replay_command
from feedmesh.sim.report.html import render_replay
from feedmesh.sim.reproducibility import check_reproducibility
from feedmesh.sim.result import Result
from feedmesh.sim.run import simulate
from feedmesh.sim.scenario import ScenarioError, dump_scenario

_OUTPUT_DIRECTORY = "feedmesh-failures"
_SIMULATED_NAMES = ("app", "agents", "check_invariant", "check_result")
# With the hash and the suffix, this is below the 255 bytes that file systems allow.
_MAX_NAME_LENGTH = 100


def write_replay(item: pytest.Item, result: Result, arguments: dict[str, Any]) -> list[str]:
    """Write the files for `result`, and return the lines that tell the user how to use them."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", item.name)[:_MAX_NAME_LENGTH]
    start_directory = item.config.invocation_params.dir
    path = start_directory / _OUTPUT_DIRECTORY
    scenario_path = path / f"{name}-{result.trace_hash[:6]}.yaml"
    html_path = scenario_path.with_suffix(".html")
    try:
        path.mkdir(exist_ok=True)
        scenario_path.write_text(dump_scenario(result.executed_scenario), encoding="utf-8")
        html_path.write_text(render_replay(result), encoding="utf-8")
    except OSError as error:
        return [f"cannot write a replay to {path}: {error.strerror}"]
    # A test may have changed the working directory, so the printed paths are relative to the initial one.
    scenario_path, html_path = (it.relative_to(start_directory) for it in (scenario_path, html_path))
    app_path = _find_app_file(arguments, start_directory)
    lines = [f"replay: {format_replay_command(scenario_path, app_path)}", f"watch:  {html_path}"]
    if any(arguments.values()):
        if app_path is None:
            lines[0] += " --app FILE"
            rerun_command = shlex.join(
                [
                    "pytest",
                    "::".join([os.path.relpath(item.path, start_directory), *item.nodeid.split("::")[1:]]),
                ]
            )
            lines.append(f"No app file defines the code that this test passed. Without one: {rerun_command}")
        try:
            if difference := check_reproducibility(result, partial(simulate, **arguments)):
                lines.append(difference)
        except ScenarioError as error:
            lines.append(f"seed {result.seed} does not reproduce: the next run ended with: {error}")
    return lines


def _find_app_file(arguments: dict[str, Any], start_directory: Path) -> Path | None:
    """Return the file that defines each of `arguments` under its own name, so that `--app` can load it."""
    passed = {name: value for name, value in arguments.items() if value}
    if not passed or not passed.keys() <= set(_SIMULATED_NAMES):
        return None
    functions = [*passed.values(), *passed.get("agents", {}).values()]
    for function in functions:
        namespace = getattr(function, "__globals__", {})
        if "__file__" in namespace and all(namespace.get(name) == value for name, value in passed.items()):
            return Path(os.path.relpath(namespace["__file__"], start_directory))
    return None
