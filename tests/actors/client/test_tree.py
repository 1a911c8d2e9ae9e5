"""Tests for arranging events as a tree by parent id."""

from feedmesh.actors.client.tree import walk_causal_tree
from feedmesh.actors.events.envelope import Envelope


def render_tree(**parents):
    events = [Envelope(id_, "r", "a", "k", "t", "", "", parent) for id_, parent in parents.items()]
    return [branch + event.id for branch, event in walk_causal_tree(events)]


def test_event_is_nested_under_parent_regardless_of_arrival_order():
    assert render_tree(r=None, c="b", b="r", d="r") == ["r", "├─ b", "│  └─ c", "└─ d"]


def test_event_with_missing_parent_is_nested_under_root_or_at_top_level():
    assert render_tree(r=None, b="missing", c=None) == ["r", "├─ b", "└─ c"]
    assert render_tree(b="r", c="b", d="r") == ["b", "└─ c", "d"]


def test_parent_cycle_is_rendered_once():
    assert render_tree(b="c", c="b", d="d") == ["d", "b", "└─ c"]


def test_long_chain_is_fully_rendered_with_bounded_indent():
    lines = render_tree(**{f"e{number}": f"e{number - 1}" for number in range(5000)})
    assert (len(lines), max(map(len, lines)) < 120) == (5000, True)
