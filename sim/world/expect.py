"""The `expect` step: matches a node's events or log lines, and describes any mismatch."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import groupby, islice

import trio

from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.settings import format_duration
from feedmesh.sim.scenario.dump import format_flow_yaml
from feedmesh.sim.scenario.steps import ALL, Expect
from feedmesh.sim.trace.event_data import find_peer_name
from feedmesh.sim.world.context import ExpectationError, RunContext, StepContext
from feedmesh.sim.world.event_index import MatchCounter, SequenceNumber, StepLabel

_MAX_ITEMS_SHOWN = 8


async def run_expect(step: Expect, context: StepContext) -> None:
    run, node = context.run, context.node

    def is_satisfied() -> bool:
        matches = _find_matches(step, node, run)
        if step.sequence is not None:
            return len(matches) == len(step.sequence) and all(
                map(fnmatchcase, matches, step.sequence, strict=True)
            )
        return len(matches) == step.count if step.count is not None else len(matches) >= (step.at_least or 1)

    start_time = run.world.now()
    if step.within_s is not None:
        satisfied = await run.wait_until(is_satisfied, node, step.within_s)
    elif step.for_s is not None:
        satisfied = not await run.wait_until(lambda: not is_satisfied(), node, step.for_s)
    else:
        satisfied = is_satisfied()
    satisfied = satisfied and not _describe_unresolved_label(step, node, run)
    actual = "" if satisfied else _describe_actual(step, node, run)
    if step.for_s and not satisfied:
        actual = f"after {format_duration(run.world.now() - start_time)} {actual}"
        await trio.sleep(max(0, start_time + step.for_s - run.world.now()))
    context.mark_effective()
    if not satisfied:
        raise ExpectationError(_describe_expected(step, node), actual)


def _find_matches(step: Expect, node: str, run: RunContext) -> list[str]:
    if _describe_unresolved_label(step, node, run):
        return []
    roots, parents = _get_labelled_events(step.root, run), _get_labelled_events(step.parent, run)
    since = _get_search_start(step, node, run)
    # An event cannot precede its root or parent, so the search can start at the step that produced that one.
    if step.root and all(root.id == root.root_id for root in roots):
        since = max(since, run.labels[step.root][0].started_at)
    if step.parent:
        since = max(since, run.labels[step.parent][0].started_at)
    root_ids, parent_ids = frozenset(it.root_id for it in roots), frozenset(it.id for it in parents)
    nodes = tuple(run.setups)
    key = (node, since, root_ids, parent_ids, *_get_filters(step).items())
    counter = run.match_counters.setdefault(key, MatchCounter(since))
    if step.log is not None:
        counter.matches += (
            line
            for _, line in run.event_index.iter_log_lines(node, counter.scanned_until)
            if step.log in line
        )
    else:
        counter.matches += (
            event.type
            for _, event in run.event_index.iter_events(node, counter.scanned_until)
            if (not roots or event.root_id in root_ids)
            and (not parents or event.parent_id in parent_ids)
            and _matches_filters(event, step, nodes)
        )
    counter.scanned_until = max(since, run.event_index.index_new_records())
    return counter.matches


def _matches_filters(event: Envelope, step: Expect, nodes: tuple[str, ...]) -> bool:
    return (
        step.from_ in (None, ALL, event.node)
        and step.kind in (None, event.kind)
        and step.agent in (None, event.agent_id)
        and (step.summary is None or step.summary in event.summary)
        and (step.type is None or fnmatchcase(event.type, step.type))
        and (step.peer is None or event.kind == "mesh")
        and (step.peer in (None, ALL) or step.peer == find_peer_name(event, nodes))
    )


def _describe_unresolved_label(step: Expect, node: str, run: RunContext) -> str | None:
    """Return why a label in `step` is still unresolved, or `None`. No event matches until all are resolved."""

    def is_pending(step_labels: list[StepLabel]) -> bool:
        return not step_labels or any(
            step_label.find_effective_at(run.event_index) is None for step_label in step_labels
        )

    for label in (step.root, step.parent):
        if label and is_pending(run.labels.get(label, [])):
            return f"the step `{label}` had produced no event"
    if step.after and is_pending(run.get_step_labels(step.after, node)):
        return f"the step `{step.after}` had not taken effect"
    return None


def _get_labelled_events(label: str | None, run: RunContext) -> list[Envelope]:
    step_labels = run.labels[label] if label else []
    return [event for step_label in step_labels if (event := step_label.find_event(run.event_index))]


def _get_search_start(step: Expect, node: str, run: RunContext) -> SequenceNumber:
    if not step.after:
        return 0
    step_labels = run.get_step_labels(step.after, node)
    return max(step_label.find_effective_at(run.event_index) or 0 for step_label in step_labels)


def _get_filters(step: Expect) -> dict[str, str]:
    names = ("from_", "kind", "type", "peer", "agent", "summary", "root", "parent", "after", "log")
    return {name.rstrip("_"): value for name in names if (value := getattr(step, name)) is not None}


def _describe_expected(step: Expect, node: str) -> str:
    noun = "event" if step.log is None else "log line"
    if step.sequence is not None:
        amount = f"the sequence {format_flow_yaml(step.sequence)}"
    elif step.count is not None:
        amount = f"exactly {_pluralize(step.count, noun)}" if step.count else f"no {noun}"
    else:
        amount = f"at least {_pluralize(step.at_least or 1, noun)}"
    text = f"{amount} on {node}" + (
        f" matching {format_flow_yaml(_get_filters(step))}" if _get_filters(step) else ""
    )
    for word, seconds in (("within", step.within_s), ("for", step.for_s)):
        text += "" if seconds is None else f" {word} {format_duration(seconds)}"
    return text


def _describe_actual(step: Expect, node: str, run: RunContext) -> str:
    if reason := _describe_unresolved_label(step, node, run):
        return reason
    if matches := _find_matches(step, node, run):
        groups = ((name, len(list(group))) for name, group in groupby(matches))
        return f"there {'was' if len(matches) == 1 else 'were'} {len(matches)}: {_format_counts(groups)}"
    since = _get_search_start(step, node, run)
    if step.log is not None:
        others = Counter(line for _, line in run.event_index.iter_log_lines(node, since))
    else:
        others = Counter(
            f"{event.type} from {event.node}" for _, event in run.event_index.iter_events(node, since)
        )
    return f"there was none; {node} had {_format_counts(iter(others.items())) or 'no others'}"


def _format_counts(counted: Iterator[tuple[str, int]]) -> str:
    shown = [name if n == 1 else f"{name} (x{n})" for name, n in islice(counted, _MAX_ITEMS_SHOWN)]
    return ", ".join(shown) + (", ..." if next(counted, None) else "")


def _pluralize(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
