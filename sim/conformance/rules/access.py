"""Rules for access control. Every error response must have an `{error}` body."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from feedmesh.sim.conformance.rules.agents import build_pull_path
from feedmesh.sim.conformance.rules.announcements import ANNOUNCE_PATH, SENDER_NAME
from feedmesh.sim.conformance.rules.identity import select_agents
from feedmesh.sim.conformance.rules.schemas import FEED_PATH, RECENT_PATH, add_query, require_envelopes
from feedmesh.sim.conformance.rules.streams import probe_feed
from feedmesh.sim.conformance.target import (
    Headers,
    NotCheckedError,
    NotOfferedError,
    TargetNode,
    build_auth_headers,
    make_unique_name,
)

ONE_EVENT_PATH = add_query(RECENT_PATH, limit=1)
# The header that a reverse proxy adds. The address is reserved for documentation (RFC 5737).
PROXY_HEADERS = {"x-forwarded-for": "192.0.2.1"}


def is_local_target(target: TargetNode) -> bool:
    host = urlsplit(target.url).hostname or ""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


async def probe_unauthenticated_headers(target: TargetNode) -> Headers:
    """Return the headers that make a request appear to come from a remote client with no token."""
    headers = PROXY_HEADERS if is_local_target(target) else {}
    statuses = [(await target.get(path, headers)).status for path in (ONE_EVENT_PATH, "/mesh")]
    # AgentX allows all clients when it has no token, and trusts a proxy on its own machine.
    if 401 not in statuses and headers:
        raise NotCheckedError("the node trusts this machine: check it from another one")
    if 401 not in statuses and not target.token:
        raise NotCheckedError("the node may have no token: configure one, and pass --token")
    return headers


async def check_access_recent(target: TargetNode) -> None:
    """From another machine, `/events/recent` returns 401 without the token."""
    await require_envelopes(target)
    (await target.get(ONE_EVENT_PATH, await target.run_once(probe_unauthenticated_headers))).expect_error(401)


async def check_access_feed(target: TargetNode) -> None:
    """From another machine, the envelope stream returns 401 without the token."""
    await target.run_once(probe_feed)
    (await target.get(FEED_PATH, await target.run_once(probe_unauthenticated_headers))).expect_error(401)


async def check_access_agent_events(target: TargetNode) -> None:
    """From another machine, `/agents/<id>/events` returns 401 without the token."""
    path = build_pull_path((await target.run_once(select_agents))[0])
    (await target.get(path)).require_offered()
    (await target.get(path, await target.run_once(probe_unauthenticated_headers))).expect_error(401)


async def check_access_announce(target: TargetNode) -> None:
    """From another machine, an announcement gets 401 without the token."""
    target.require_write()
    body = {"text": f"A test by {SENDER_NAME}, which should have been refused"}
    (
        await target.post(ANNOUNCE_PATH, body, await target.run_once(probe_unauthenticated_headers))
    ).require_offered().expect_error(401)


async def check_access_token(target: TargetNode) -> None:
    """From another machine, the mesh token is accepted and a wrong token is rejected."""
    await require_envelopes(target)
    headers = await target.run_once(probe_unauthenticated_headers)
    if (await target.get(ONE_EVENT_PATH, headers)).status != 401:
        raise NotCheckedError("the node does not require a token")
    (
        await target.get(ONE_EVENT_PATH, {**headers, **build_auth_headers(make_unique_name("wrong"))})
    ).expect_error(401)
    if not target.token:
        raise NotCheckedError("needs --token")
    reply = await target.get(ONE_EVENT_PATH, {**headers, **build_auth_headers(target.token)})
    if reply.status == 401 and headers:  # Local requests need no token, so the given one may be wrong.
        raise NotCheckedError("the node rejected the given token")
    reply.expect_status(200)


async def check_access_health(target: TargetNode) -> None:
    """`/health` needs no token, since AgentX's CLI requests it from each peer without one."""
    (await target.get("/health")).require_offered()
    (await target.get("/health", await target.run_once(probe_unauthenticated_headers))).expect_status(200)


async def check_access_challenge(target: TargetNode) -> None:
    """A 401 response has a `WWW-Authenticate` header that asks for a bearer token."""
    await require_envelopes(target)
    reply = await target.get(ONE_EVENT_PATH, await target.run_once(probe_unauthenticated_headers))
    if "www-authenticate" not in reply.headers:
        raise NotOfferedError("the response has no `WWW-Authenticate` header")
    reply.expect(
        reply.headers["www-authenticate"].lower().startswith("bearer"), "expected the scheme `Bearer`"
    )


async def check_access_work(target: TargetNode) -> None:
    """From another machine, a task and a reload get 401 without the token."""
    target.require_write()
    headers = await target.run_once(probe_unauthenticated_headers)
    for path in ("/task", "/reload"):  # the empty body cannot start a task
        (await target.post(path, {}, headers)).require_offered().expect_error(401)


async def check_access_permissions(target: TargetNode) -> None:
    """A token with only the `read` permission can read events, and gets 403 for everything else."""
    if not target.read_token:
        raise NotCheckedError("needs --read-token")
    await require_envelopes(target)
    headers = build_auth_headers(target.read_token)
    (await target.get(ONE_EVENT_PATH, headers)).expect_status(200)
    (await target.get("/traces", headers)).require_offered().expect_error(403)
    for path in (ANNOUNCE_PATH, "/task", "/reload") if target.write else ():
        (await target.post(path, {}, headers)).require_offered().expect_error(403)


async def check_access_fetch_site(target: TargetNode) -> None:
    """A request that a browser marks as `cross-site` gets 403, even with no `Origin` header."""
    await require_envelopes(target)
    headers = {**build_auth_headers(target.token), "sec-fetch-site": "cross-site"}
    reply = await target.get(ONE_EVENT_PATH, headers)
    if reply.status == 200:
        raise NotOfferedError("`Sec-Fetch-Site` is ignored")
    reply.expect_error(403)


ADDITION_RULES = (
    check_access_challenge,
    check_access_work,
    check_access_permissions,
    check_access_fetch_site,
)
