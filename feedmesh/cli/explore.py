"""`feedmesh sim explore` and `sim vectors`: check every state of the feed core, or print its transitions."""

import inspect
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from feedmesh.actors import feed
from feedmesh.actors.host.app_file import AppFileError, execute_file
from feedmesh.actors.host.user_traceback import format_location, format_user_traceback, get_user_frames
from feedmesh.cli.options import make_output_option
from feedmesh.cli.output import InvalidInputError, check_writable, json_option, print_json, print_text
from feedmesh.sim.explore.checks import GuaranteeError
from feedmesh.sim.explore.follower import INITIAL_STATE, TransitionTable
from feedmesh.sim.explore.model import DEFAULT_BOUNDS, LinkModel
from feedmesh.sim.explore.peer import PeerKind
from feedmesh.sim.explore.report import format_steps
from feedmesh.sim.explore.search import DEFAULT_MAX_STATES, Counterexample, Exploration, StateSearch
from feedmesh.sim.explore.storage.search import DEFAULT_STORAGE_BOUNDS, explore_storage
from feedmesh.sim.explore.vectors import iter_vectors

# No search with a higher bound could be completed.
_BOUND = click.IntRange(0, 100)

# It takes the maximum number of states, and a function that receives the visited and the known counts.
type _Search = Callable[[int, Callable[[int, int], None]], Exploration]


@click.command("explore", context_settings={"show_default": True})
@click.option(
    "--follower",
    "follower_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Explore the `apply_input` of this Python file.",
)
@click.option("--events", "event_count", type=_BOUND, metavar="N", help="Events that the peer sends.")
@click.option(
    "--filtered-events",
    "filtered_event_count",
    type=_BOUND,
    metavar="N",
    help="Events that the follower's filter excludes.",
)
@click.option("--evictions", "eviction_count", type=_BOUND, metavar="N", help="Evicted events.")
@click.option(
    "--faults",
    "fault_count",
    type=_BOUND,
    metavar="N",
    help="Crashes, restarts, cuts, timeouts and bad responses.",
)
@click.option(
    "--peer",
    "peer_kinds",
    type=click.Choice([kind.value for kind in PeerKind]),
    multiple=True,
    help="Explore only this kind of peer. Repeatable.",
)
@click.option(
    "--only",
    "only_search",
    type=click.Choice(["feed", "storage"]),
    help="Run only this search. `--follower` and `--peer` imply `feed`.",
)
@click.option(
    "--max-states", type=click.IntRange(1), default=DEFAULT_MAX_STATES, help="Stop after this many states."
)
@make_output_option("explore-failures")
@json_option
def explore_command(
    follower_file: Path | None,
    peer_kinds: tuple[str, ...],
    only_search: str | None,
    max_states: int,
    output_directory: Path,
    as_json: bool,
    **counts: int | None,
) -> None:
    """Check the guarantees in every state of the feed core, and of a node's history and consumer, within bounds.

    By default each search covers several sets of bounds. With any of the four counts below, it covers one set,
    in which the other counts default to 2 events, no filtered event, 1 eviction and 1 fault.
    """
    if follower_file or peer_kinds:
        if only_search == "storage":
            raise click.UsageError("--follower and --peer apply only to the feed, not to --only storage")
        only_search = "feed"
    check_writable(output_directory)
    kinds = tuple(kind for kind in PeerKind if kind in peer_kinds or not peer_kinds)
    given_counts = {name: count for name, count in counts.items() if count is not None}
    bounds = [msgspec.structs.replace(DEFAULT_BOUNDS[0], **given_counts)] if given_counts else None
    start_time = time.monotonic()
    with redirect_stdout(sys.stderr):  # A follower file may print.
        follower = _load_follower(follower_file) if follower_file else TransitionTable(feed.apply_input)
        searches: dict[str, _Search] = {
            "feed": StateSearch(LinkModel(follower, bounds or DEFAULT_BOUNDS, kinds)).run,
            "storage": partial(explore_storage, bounds or DEFAULT_STORAGE_BOUNDS),
        }
        exploration = Exploration(0, is_complete=True)
        for name in [only_search] if only_search else searches:
            if exploration.is_complete and not exploration.counterexample:
                result = _run_search(name, searches[name], max_states - exploration.state_count)
                exploration = replace(result, state_count=exploration.state_count + result.state_count)
    wall_s = time.monotonic() - start_time

    violations, files = [], []
    lines: list[str] = []
    outcome = "no violation"
    if counterexample := exploration.counterexample:
        violation, lines = _describe_counterexample(counterexample)
        path = output_directory / f"{violation['guarantee']}.json"
        output_directory.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.format(msgspec.json.encode(violation)) + b"\n")
        violations, files = [violation], [str(path)]
        lines.append(f"wrote {path}")
        outcome = f"violated: {violation['guarantee']}"
    if as_json:
        totals = {"stateCount": exploration.state_count, "complete": exploration.is_complete}
        print_json(totals | {"wallSeconds": round(wall_s, 3), "violations": violations, "files": files})
    else:
        extent = "incomplete: --max-states was reached"
        if exploration.is_complete or counterexample:
            extent = (
                "complete within the bounds" if exploration.is_complete else "stopped at the first violation"
            )
        print_text(
            "\n".join([*lines, f"{exploration.state_count:,} states in {wall_s:.0f} s ({extent}), {outcome}"])
        )
    if not exploration.is_complete or counterexample:  # An incomplete search proves nothing.
        raise SystemExit(1)


@click.command("vectors")
def vectors_command() -> None:
    """Print the follower's transitions as JSON lines, to test a port."""
    click.echo(b"\n".join(iter_vectors()))


def _load_follower(path: Path) -> TransitionTable:
    try:
        namespace = execute_file(path)
    except AppFileError as error:
        raise InvalidInputError(error) from None
    apply_input = namespace.get("apply_input")
    requirement = f"{path}: the file must define `def apply_input(state, follower_input)`"
    if not callable(apply_input):
        raise InvalidInputError(requirement)
    if inspect.iscoroutinefunction(apply_input) or inspect.isgeneratorfunction(apply_input):
        raise InvalidInputError(f"{requirement}, without `async` or `yield`")
    try:
        inspect.signature(apply_input, follow_wrapped=False).bind(None, None)
    except TypeError, ValueError:
        raise InvalidInputError(f"{requirement}, with exactly two required parameters") from None
    try:
        return TransitionTable(apply_input, namespace.get("initial_state", INITIAL_STATE))
    except TypeError as error:
        raise InvalidInputError(f"{path}: `initial_state` must be hashable: {error}") from None


def _run_search(name: str, search: _Search, max_states: int) -> Exploration:
    """Show a progress bar on a terminal. Its total grows until the search has found every state."""
    console = Console(stderr=True)
    counts = TextColumn(name + ": {task.completed:,.0f} of {task.total:,.0f} known states")
    with Progress(
        BarColumn(),
        counts,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task("", total=1)
        return search(
            max_states, lambda visited, found: progress.update(task, completed=visited, total=found)
        )


def _describe_counterexample(counterexample: Counterexample) -> tuple[dict[str, object], list[str]]:
    """Return the violation as a JSON object, and as lines of text."""
    error, peer_kind = counterexample.error, counterexample.peer_kind
    guarantee = error.guarantee if isinstance(error, GuaranteeError) else "follower-contract"
    cause = error.__cause__
    message = f"{format_location(get_user_frames(cause)) if cause else ''}{error}"
    reports = counterexample.steps
    steps = [report._asdict() for report in reports]
    lines = [
        f"The shortest sequence, with the peer {peer_kind}:",
        *format_steps(reports),
        "",
        f"violates {guarantee}: {message}",
        *(format_user_traceback(cause) if cause else []),
    ]
    return {"guarantee": guarantee, "message": message, "peer": peer_kind, "steps": steps}, lines
