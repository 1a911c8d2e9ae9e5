"""Reruns one scenario with one extra fault at each of its commits and packets."""

import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

from feedmesh.actors.settings import Seconds
from feedmesh.sim.fuzz.search import ERROR, get_error_messages
from feedmesh.sim.result import Result
from feedmesh.sim.run import FaultNotInjectedError, simulate
from feedmesh.sim.scenario import Scenario, steps
from feedmesh.sim.scenario.extra_fault import ExtraFault
from feedmesh.sim.trace import Trace, records

# Faults end with the steps. This extends them past the last step's packets and the save of their cursors.
_FINAL_WAIT = steps.Wait(duration_s=Seconds(2))
# Less than the minimum latency, so that a packet is still in flight when its fault begins.
_IN_FLIGHT_DELAY_S = 0.0001
_HEARTBEAT_PREFIX = b": ping"

# Yields one result for each of a sequence of faults.
_ResultStream = Iterator[Result]


def iter_sweep_results(scenario: Scenario, run: Callable[[Scenario], Result] = simulate) -> _ResultStream:
    """Yield the result of `scenario`, and unless that fails, its result with each extra fault.

    The faults of each node's commits and of the packets take turns, and the packets are shuffled, so that a
    caller who stops early has sampled the whole run.
    """
    scenario = replace(scenario, steps=(*scenario.steps, _FINAL_WAIT), extra_fault=None)
    yield (baseline := run(scenario))
    if not baseline.passed:
        return

    def iter_commit_results(node: str) -> _ResultStream:
        try:
            for number in count(1):
                for trigger in ("before_commit", "after_commit"):
                    fault = ExtraFault(kind="crash", node=node, **{trigger: number})  # type: ignore[arg-type]
                    yield run(replace(scenario, extra_fault=fault))
        except FaultNotInjectedError:
            return

    def iter_packet_results() -> _ResultStream:
        faults = list(dict.fromkeys(_iter_packet_faults(baseline.trace, scenario)))
        random.Random(scenario.seed).shuffle(faults)
        for fault in faults:
            yield run(replace(scenario, extra_fault=fault))

    streams = deque([*map(iter_commit_results, scenario.nodes), iter_packet_results()])
    while streams:
        if result := next(stream := streams.popleft(), None):
            streams.append(stream)
            yield result


def _iter_packet_faults(trace: Trace, scenario: Scenario) -> Iterator[ExtraFault]:
    """For each packet between two nodes, yield a reset and a drop of its link, and a crash of either end."""
    end_time = next(record.t for record in trace if type(record) is records.Settling)
    requests: dict[int, records.Opened] = {}
    for record in trace:
        match record:
            case records.Opened():
                request = requests[record.call] = record
            case records.Answered():
                request = requests[record.call]
            case records.Wrote() if not record.data.startswith(_HEARTBEAT_PREFIX):
                request = requests[record.call]
            case _:
                continue
        source, target = request.source, request.target
        at_s = Seconds(round(record.t + _IN_FLIGHT_DELAY_S, 6))
        if at_s < end_time and source != target and source in scenario.nodes:
            yield ExtraFault(kind="reset", node=source, to=target, at_s=at_s)
            yield ExtraFault(kind="drop", node=source, to=target, at_s=at_s)
            yield ExtraFault(kind="crash", node=source, at_s=at_s)
            yield ExtraFault(kind="crash", node=target, at_s=at_s)


def list_new_failures(result: Result, baseline: Result) -> list[str]:
    """Return the guarantees that `result` violates, or `ERROR`, less the known faults of its scenario.

    A known fault is one that `violates` lists, or that a passing `baseline` has too.
    """
    known = {(violation.node, violation.guarantee) for violation in baseline.other_violations}
    guarantees = [
        violation.guarantee
        for violation in (*result.unexpected_violations, *result.other_violations)
        if (violation.node, violation.guarantee) not in known
    ]
    return [*guarantees, ERROR] if get_error_messages(result) else guarantees
