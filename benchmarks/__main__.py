"""`python -m benchmarks [--seconds N] [TOPIC]...` prints a Markdown table for each topic.

It exits 1 if a measurement misses its target, or if a topic needs a program that is not installed.
"""

import argparse
import pkgutil
import sys
import time
from importlib import import_module

import benchmarks
from benchmarks.harness import Measurement
from benchmarks.load import MissingProgramError


def _format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _format_row(measurement: Measurement) -> str:
    target = _format_number(measurement.target) + (" **missed**" if measurement.misses_target else "")
    baseline = (
        f"{_format_number(measurement.baseline)} ({measurement.baseline_label})"
        if measurement.baseline is not None
        else ""
    )
    cells = (
        measurement.label,
        f"{_format_number(measurement.value)} {measurement.unit}",
        target,
        _format_number(measurement.original),
        baseline,
    )
    return f"| {' | '.join(cells)} |"


def main(requested_topics: list[str], seconds: float | None) -> None:
    modules = (
        import_module(f"benchmarks.{module_info.name}")
        for module_info in pkgutil.iter_modules(benchmarks.__path__)
    )
    topics = {
        module.__name__.partition(".")[2]: module
        for module in modules
        if hasattr(module, "collect_measurements")
    }
    if unknown := [name for name in requested_topics if name not in topics]:
        sys.exit(f"unknown topic {unknown[0]!r}; expected one of: {', '.join(topics)}")
    failures = []
    # A topic with `SLOW = True` runs only when it is named, which keeps the default run under 8 minutes.
    for name in requested_topics or [
        name for name, module in topics.items() if not getattr(module, "SLOW", False)
    ]:
        print(f"\n### {name}\n\n| Work | feedmesh | Target | Original | Baseline |\n|---|--:|--:|--:|---|")
        arguments = [seconds] if seconds and hasattr(topics[name], "DURATION_S") else []
        start_time = time.perf_counter()
        try:
            for measurement in topics[name].collect_measurements(*arguments):
                print(_format_row(measurement), flush=True)
                if measurement.misses_target:
                    failures.append(f"{name}: missed the target of: {measurement.label}")
        except MissingProgramError as error:
            failures.append(f"{name}: {error}")
        print(f"\nThis topic took {time.perf_counter() - start_time:.0f} s.", flush=True)
    if failures:
        sys.exit("\n".join(["", *failures]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("topics", nargs="*")
    parser.add_argument("--seconds", type=float, help="the duration of `soak` and `overload`")
    options = parser.parse_args()
    main(options.topics, options.seconds)
