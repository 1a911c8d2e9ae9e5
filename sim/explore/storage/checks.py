"""The guarantees of the history and of consumers, checked against what the node's readers were given.

An event is identified by its summary: `p1` is the peer's first event, `e1` is the node's own, and `p1:counted`
is what the consumer publishes for `p1`.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from feedmesh.sim.explore.checks import GuaranteeError

GAP = "gap"  # in a sequence of events: the node's own loss
UPSTREAM_GAP = "feed:gap"
OUTPUT_SUFFIX = ":counted"


class Observations(Struct, frozen=True):
    """What one path has shown so far, across the node's processes."""

    peer_event_count: int = 0
    own_event_count: int = 0
    dispatched: tuple[str, ...] = ()
    revocable: frozenset[str] = frozenset()  # dispatched, and then lost with a failing disk or in a restore
    is_loss_possible: bool = False  # a process ended while its disk was failing, or a backup was restored
    has_crashed: bool = False
    read: tuple[str, ...] = ()  # by a reader that resumes from its cursor whenever the node is idle


def observe_dispatch(observations: Observations, name: str) -> Observations:
    if name == UPSTREAM_GAP and not (observations.has_crashed or observations.is_loss_possible):
        raise GuaranteeError("no-false-gap", "feed:gap was emitted, although the node has lost nothing")
    if name != UPSTREAM_GAP and name in observations.dispatched and name not in observations.revocable:
        guarantee = "consumer-once" if name.endswith(OUTPUT_SUFFIX) else "once"
        raise GuaranteeError(guarantee, f"{name} was dispatched twice")
    dispatched = (*observations.dispatched, name)
    return replace(observations, dispatched=dispatched, revocable=observations.revocable - {name})


def observe_loss(observations: Observations, durable_count: int) -> Observations:
    """Record that the dispatched events after the first `durable_count` may be gone."""
    revocable = observations.revocable.union(observations.dispatched[durable_count:])
    return replace(observations, revocable=revocable, is_loss_possible=True)


def check_history(observations: Observations, stored: Sequence[str], *, has_gap: bool) -> None:
    """Check the whole history of a node that is idle on a healthy disk. `has_gap` is that of a query for it."""
    events = [name for name in stored if name not in (GAP, UPSTREAM_GAP)]
    if len(set(events)) < len(events):
        raise GuaranteeError("history-complete", f"the history has an event twice: {_format_names(stored)}")
    if GAP in stored and not observations.is_loss_possible:
        raise GuaranteeError("no-false-gap", f"the history has a gap with no loss: {_format_names(stored)}")
    for name in observations.dispatched:
        if name not in stored and not (name in observations.revocable and has_gap):
            message = f"{name} was dispatched, but the history is: {_format_names(stored)}"
            raise GuaranteeError("history-complete", message)
    # The peer evicts nothing, so the follower fetches even the events that the node has lost.
    expected = [f"p{number + 1}" for number in range(observations.peer_event_count)]
    if [name for name in events if name in expected] != expected:
        message = f"the peer has {_format_names(expected)}, but the history is: {_format_names(stored)}"
        raise GuaranteeError("full-catch-up", message)


def check_consumer(stored: Sequence[str], handled: Sequence[str]) -> None:
    """Check the consumer's committed state, the list `handled`, against the history."""
    expected = [name for name in stored if not name.endswith(OUTPUT_SUFFIX)]
    if list(handled) != expected:
        message = f"the consumer's state is {_format_names(handled)}, and not {_format_names(expected)}"
        raise GuaranteeError("consumer-once", message)
    outputs = [name.removesuffix(OUTPUT_SUFFIX) for name in stored if name.endswith(OUTPUT_SUFFIX)]
    if outputs != [name for name in expected if name not in (GAP, UPSTREAM_GAP)]:
        message = f"the consumer did not publish once for each event: {_format_names(stored)}"
        raise GuaranteeError("consumer-once", message)


def check_reader(observations: Observations, stored: Sequence[str]) -> None:
    """Check that the reader has each stored event, and got one twice only after a gap."""
    read = observations.read
    for name in stored:
        if name not in (GAP, UPSTREAM_GAP, *read):
            raise GuaranteeError(
                "reader-complete", f"a resuming reader got {_format_names(read)}, without {name}"
            )
    for index, name in enumerate(read):
        if name not in (GAP, UPSTREAM_GAP) and name in read[:index]:
            # The node never publishes an own event again, but it fetches a lost event of its peer again.
            is_own = name.startswith("e") and not name.endswith(OUTPUT_SUFFIX)
            if is_own or GAP not in read[read.index(name) : index]:
                raise GuaranteeError("reader-complete", f"a resuming reader got {_format_names(read)}")
    if GAP in read and not observations.is_loss_possible:
        raise GuaranteeError("no-false-gap", f"a resuming reader got {_format_names(read)}, with no loss")


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(names) or "nothing"
