"""Checks the diagrams in docs/protocol.md against the feed core. `UPDATE_DOCS=1` regenerates them."""

import os
import re
from pathlib import Path

from feedmesh.actors import feed
from feedmesh.actors.events.envelope import Envelope
from feedmesh.actors.feed import FollowerState, LinkState
from feedmesh.actors.feed.link import TRANSITIONS, LinkEvent, apply_link_event

PAGE = Path(__file__).parents[2] / "docs" / "protocol.md"
RETRY_LABELS = {feed.Timer.RETRY: "back off", feed.Timer.OLD_PEER_RETRY: "retry much later"}


def build_state_diagram():
    lines = [f"[*] --> {LinkState.OFF}"]
    for (state, event), (next_state, timer) in TRANSITIONS.items():
        if event is not LinkEvent.STOPPED:
            # A `feed:down` may be open in any state but `up`, and is always open in `down`.
            is_down_emitted = state is LinkState.DOWN or event is LinkEvent.OPENED
            _, effects = apply_link_event(
                FollowerState(link_state=state, is_down_emitted=is_down_emitted), event
            )
            statuses = [effect.is_up for effect in effects if isinstance(effect, feed.EmitStatus)]
            actions = [f"emit feed#58;{'up' if is_up else 'down'}" for is_up in statuses]  # #58; is a colon
            label = ", ".join([*actions, RETRY_LABELS[timer]] if timer else actions)
            lines.append(f"{state} --> {next_state}: {event}" + (f" / {label}" if label else ""))
    return "stateDiagram-v2", lines


def build_sequence_diagram():
    """Run a follower that resumes from an evicted cursor after one failed attempt."""
    event = Envelope("1", "1", "b", "status", "status", "2027-01-01T00:00:00.000Z", "")
    inputs = [
        feed.FollowerStarted(feed.CursorPosition("b", "boot.40")),
        feed.StreamClosed("connection refused"),
        feed.TimeoutExpired(feed.Timer.RETRY),
        feed.StreamOpened(feed.StreamKind.RESUMABLE),
        feed.FramesReceived((feed.OpeningFrame("b", "boot.40"),)),
        feed.NameGranted(),
        feed.FramesReceived(
            (feed.GapFrame(feed.GapReason.EVICTED, "boot.52"), feed.EventsFrame((event,), "boot.53"))
        ),
    ]
    state, lines = FollowerState(), []
    for follower_input in inputs:
        state, effects = feed.apply_input(state, follower_input)
        labels = [
            describe_value(effect) for effect in effects if not isinstance(effect, feed.ReportLinkState)
        ]
        lines += [
            f"driver->>follower: {describe_value(follower_input)}",
            f"follower-->>driver: {', '.join(labels)}",
        ]
    return "sequenceDiagram", lines


def describe_value(value):
    match value:
        case feed.FramesReceived(frames):
            detail = ", ".join(type(frame).__name__ for frame in frames)
        case feed.EmitStatus(is_up):
            detail = "up" if is_up else "down"
        case feed.CommitPosition(position) | feed.FollowerStarted(position):
            detail = position.cursor
        case (
            feed.OpenStream(detail)
            | feed.EmitGap(detail)
            | feed.StartTimer(detail)
            | feed.TimeoutExpired(detail)
        ):
            pass
        case _:
            return type(value).__name__
    return f"{type(value).__name__}({detail})"


def test_diagrams_match_feed_core():
    for kind, lines in build_state_diagram(), build_sequence_diagram():
        diagram = "\n    ".join([f"```mermaid\n{kind}", *lines]) + "\n```"
        if os.environ.get("UPDATE_DOCS"):
            PAGE.write_text(re.sub(f"```mermaid\n{kind}.*?```", diagram, PAGE.read_text(), flags=re.DOTALL))
        assert diagram in PAGE.read_text()
