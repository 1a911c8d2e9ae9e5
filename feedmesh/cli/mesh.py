"""`feedmesh mesh`: send announcements and list peers."""

import time
from collections.abc import Iterator
from datetime import datetime

import click
from msgspec import Struct

from feedmesh.actors.client.responses import NodeError, convert_response
from feedmesh.actors.events.envelope import MAX_SUMMARY_CHARS
from feedmesh.actors.responses import Announced
from feedmesh.actors.settings import format_duration
from feedmesh.cli.output import (
    json_option,
    print_diagnostic,
    print_json,
    print_result,
    print_table,
    print_text,
)
from feedmesh.cli.remote import Json, RemoteNode, get_lineage_fields, node_options
from feedmesh.discovery import get_caller_context


class _Skill(Struct):
    id: str


class _Feed(Struct, frozen=True, rename="camel"):
    state: str | None = None
    reason: str | None = None
    last_heard: datetime | None = None


class _Peer(Struct, rename="camel"):
    peer: str
    peer_url: str
    healthy: bool
    skills: tuple[_Skill, ...] = ()
    # AgentX omits these fields.
    node: str | None = None
    feed: _Feed = _Feed()
    is_following: bool | None = None


class _Follower(Struct, frozen=True):
    node: str | None
    address: str


class _FollowerList(Struct):
    followers: list[_Follower]


@click.group()
def command() -> None:
    """Announce to the mesh, or list the peers."""


@command.command("announce")
@click.argument("text")
@click.option("--by", metavar="NAME", help="The author: an agent or a person.")
@json_option
@node_options
def send_announcement(node: RemoteNode, text: str, by: str | None, as_json: bool) -> None:
    """Send a short announcement to every node in the mesh."""
    response = node.post(
        "/mesh/announce", {"text": text, "by": by or get_caller_context().agent_id, **get_lineage_fields()}
    )
    announced = convert_response(response, Announced)
    if announced.truncated:
        print_diagnostic(f"warning: the announcement was truncated to {MAX_SUMMARY_CHARS} characters")
    print_result(response, as_json, lambda: f"announced: {announced.event.summary}")


@command.command("list")
@json_option
@node_options
def list_peers(node: RemoteNode, as_json: bool) -> None:
    """Show each peer's health and feed, and the nodes that follow this one."""
    response = node.get("/mesh", list[Json])
    if as_json:
        print_json(response)
        return
    peers, followers = convert_response(response, list[_Peer]), _fetch_followers(node)
    if peers:
        header = ("PEER", "URL", "HEALTH", "FEED", "FOLLOWS US", "LAST HEARD", "AGENTS", "REASON")
        print_table(map(_format_peer_row, peers), header)
    else:
        print_diagnostic("this node has no peers")
    if followers:
        print_text(
            f"followed by: {', '.join(it.node or f'an unnamed node at {it.address}' for it in followers)}"
        )
    for description in _describe_one_way_links(peers, followers):
        print_diagnostic(f"one-way link: {description}")


@command.command("followers")
@json_option
@node_options
def list_followers(node: RemoteNode, as_json: bool) -> None:
    """Show the nodes that follow this one."""
    response = node.get("/mesh/followers", Json)
    if as_json:
        print_json(response)
    elif followers := convert_response(response, _FollowerList).followers:
        print_table(((follower.node, follower.address) for follower in followers), ("NODE", "ADDRESS"))
    else:
        print_diagnostic("no node follows this one")


def _fetch_followers(node: RemoteNode) -> list[_Follower]:
    try:
        return list(dict.fromkeys(node.get("/mesh/followers", _FollowerList).followers))
    except NodeError as error:
        if error.status != 404:  # AgentX has no such route
            raise
        return []


def _describe_one_way_links(peers: list[_Peer], followers: list[_Follower]) -> Iterator[str]:
    for peer in peers:
        if peer.feed.state == "up" and peer.is_following is False:
            yield f"{peer.peer} does not follow this node, so it gets none of this node's events"
        elif peer.feed.state != "up" and peer.is_following:
            yield f"{peer.peer} follows this node, but this node's feed from it is {peer.feed.state}"
    peer_names = {peer.node or peer.peer for peer in peers}
    for name in dict.fromkeys(it.node for it in followers if it.node and it.node not in peer_names):
        yield f"{name} follows this node, but is not in this node's `mesh.peers`"


def _format_peer_row(peer: _Peer) -> tuple[str | None, ...]:
    last_received_at = peer.feed.last_heard
    age = (
        f"{format_duration(max(0, round(time.time() - last_received_at.timestamp())))} ago"
        if last_received_at
        else None
    )
    agents = ",".join(skill.id for skill in peer.skills) or None
    health = "healthy" if peer.healthy else "unhealthy"
    is_following = {True: "yes", False: "no", None: "unknown"}[peer.is_following]
    return peer.peer, peer.peer_url, health, peer.feed.state, is_following, age, agents, peer.feed.reason
