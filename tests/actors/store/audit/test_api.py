"""The audit HTTP API: compatibility with agent-swarm's clients, and feedmesh's additional guarantees."""

import json
import re
import uuid

import pytest
import trio

from feedmesh.actors.store.audit import list_query, selection
from tests.actors.cluster import EPOCH_S, TOKEN
from tests.actors.store.audit.api_helpers import (
    AUTH_HEADERS,
    EVENT,
    count_events,
    list_events,
    send_get,
    send_post,
    write_batch,
    write_event,
)

ROUTES = [("GET", ""), ("GET", "/counts"), ("POST", ""), ("POST", "/batch")]

NAMES = """
    tool.start tool.end skill.invoke skill.complete session.start session.end session.resume session.cost
    api.request api.error task.poll task.assign task.timeout workflow.step.start workflow.step.end
    workflow.run.start workflow.run.end system.boot system.migration system.error script.global_upsert
    schedule.deleted system.profile_sync_rejected system.profile_sync_reconciled
"""


@pytest.fixture
async def a(cluster):
    return await cluster.start_node()


def build_body_with_data(text):
    return json.dumps(EVENT).encode()[:-1] + b', "data": ' + text + b"}"


async def write_at(node, seconds_after_epoch, **fields):
    node.skew_s = seconds_after_epoch - trio.current_time()
    return await write_event(node, **fields)


async def list_numeric_values(node, **query):
    return [event["numericValue"] for event in await list_events(node, source="cli", **query)]


# Writing


async def test_write_returns_201_with_same_event_as_list(a, clock):
    ids = {"agentId": "a", "taskId": "t", "sessionId": "s", "parentEventId": "p"}
    sent = EVENT | ids | {"status": "error", "numericValue": -0.25, "durationMs": 7, "data": {"k": [1]}}
    response = await send_post(a, sent)
    event = response.json["event"]
    assert (response.status, response.json) == (201, {"success": True, "event": event})
    assert event == sent | {"id": event["id"], "createdAt": event["createdAt"]}
    assert await list_events(a, limit=1) == [event]


async def test_ids_are_uuids_that_differ_across_boots_and_times_have_milliseconds(a, clock):
    await write_batch(a, [{}] * 20)
    await a.restart(crash=True)
    await write_event(a)
    events = await list_events(a)
    assert len({event["id"] for event in events}) == len(events)
    for event in events:
        assert (str(uuid.UUID(event["id"])), uuid.UUID(event["id"]).version) == (event["id"], 4)
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event["createdAt"])


async def test_batch_accepts_1_to_500_events(a, clock):
    for size in 1, 500:
        assert await write_batch(a, [{}] * size) == {"success": True, "count": size}
    for size, limit in (0, "1"), (501, "500"):
        response = await send_post(a, {"events": [EVENT] * size}, "/batch")
        assert (response.status, response.json["error"].split()[-1]) == (400, limit)
    assert await count_events(a, source="cli") == [("skill.invoke", 501)]


@pytest.mark.parametrize("name", ["category", "event", "source"])
async def test_a_missing_field_fails_the_whole_batch_and_the_error_names_the_item(a, clock, name):
    incomplete = {key: value for key, value in EVENT.items() if key != name}
    response = await send_post(a, {"events": [EVENT, incomplete, EVENT]}, "/batch")
    assert response.status == 400
    assert response.json["error"].startswith(f"events.1.{name}: Required")
    assert await list_events(a, source="cli") == a.get_events(type="skill.invoke", kind="audit") == []


async def test_null_or_invalid_value_returns_400_with_field_path(a, clock):
    optional = "status agentId taskId sessionId parentEventId numericValue durationMs data"
    invalid = [(name, None) for name in [*EVENT, *optional.split()]]
    invalid += [(name, value) for name in [*EVENT, "status"] for value in ("nope", "", 1)]
    invalid += [(name, value) for name in ("numericValue", "durationMs") for value in ("1", True)]
    invalid += [("durationMs", 1.5), ("agentId", 1), *(("data", value) for value in ([], "{}", 1, False))]
    for name, value in invalid:
        single = await send_post(a, EVENT | {name: value})
        in_batch = await send_post(a, {"events": [EVENT, EVENT | {name: value}]}, "/batch")
        assert (single.status, in_batch.status) == (400, 400), (name, value)
        assert single.json["error"].startswith(f"{name}: ")
        assert in_batch.json["error"].startswith(f"events.1.{name}: ")
    assert await list_events(a, source="cli") == []


async def test_status_defaults_to_ok_and_unset_fields_are_absent(a, clock):
    event = await write_event(a)
    assert event.keys() == {*EVENT, "status", "id", "createdAt"}
    assert event["status"] == "ok"


async def test_all_24_event_names_are_accepted_in_any_category(a, clock):
    await write_batch(a, [{"event": name, "category": "api"} for name in NAMES.split()])
    assert await count_events(a, category="api") == [(name, 1) for name in sorted(NAMES.split())]


async def test_unknown_fields_and_a_callers_id_or_time_are_dropped(a, clock):
    event = await write_event(a, id="mine", createdAt="2001-01-01T00:00:00.000Z", colour="red")
    assert "colour" not in event
    assert event["id"] != "mine"
    assert event["createdAt"].startswith("2027-")


async def test_empty_values_are_kept_and_data_may_hold_nulls(a, clock):
    empty = {"agentId": "", "parentEventId": "", "numericValue": 0, "durationMs": 0, "data": {}}
    await write_batch(a, [empty, {"data": {"field": None}}])
    with_null, with_empties = await list_events(a, limit=2)
    assert with_empties.items() >= empty.items()
    assert with_null["data"] == {"field": None}


async def test_integral_float_duration_is_stored_as_integer(a, clock):
    assert b'"durationMs":1}' in (await send_post(a, EVENT | {"durationMs": 1.0})).body


async def test_the_content_type_is_not_checked_and_a_trailing_slash_is_accepted(a, clock):
    headers = AUTH_HEADERS | {"content-type": "text/plain"}
    for method, path in ROUTES:
        body = {"events": [EVENT]} | EVENT if method == "POST" else b""
        response = await a.send_request(method, f"/api/events{path}/", body, headers)
        assert response.status == (201 if method == "POST" else 200)


async def test_malformed_json_is_400(a, clock):
    bodies = [
        b"{",
        b"",
        b"[]",
        b"null",
        build_body_with_data(b'{"a": }'),
        build_body_with_data(b'{"a": "\xff"}'),
    ]
    for body in [
        *bodies,
        build_body_with_data(b'{"a": NaN}'),
        build_body_with_data(b'{"a": "\n"}'),
        build_body_with_data(b'{"a": 01}'),
    ]:
        for path, request_body in ("", body), ("/batch", b'{"events": [%b]}' % body):
            response = await send_post(a, request_body, path)
            assert (response.status, list(response.json)) == (400, ["error"]), request_body


async def test_data_is_returned_byte_for_byte(a, clock):
    data = (
        '{"z": 9007199254740993, "a": 0.10000000000000000001, "field": 1e999,\n "%s": "\\u0000é😀"}'.encode()
    )
    assert data in (await send_post(a, build_body_with_data(data))).body
    assert data in (await send_get(a)).body


async def test_lone_surrogate_is_replaced_and_event_can_be_listed(a, clock):
    await write_event(a, agentId="\ud83d", data={"field": "cut \ud83d"})
    [event] = await list_events(a, agentId="\ufffd", dataField="cut \ufffd")
    assert event["data"] == {"field": "cut \ufffd"}


async def test_oversized_or_too_deep_body_is_rejected_with_limit_in_error(a, clock):
    large = await send_post(a, EVENT | {"data": {"text": "x" * (8 << 20)}})
    deep = await send_post(a, build_body_with_data(b'{"a":' * 100 + b"1" + b"}" * 100))
    assert (large.status, deep.status) == (413, 400)
    assert "8 MiB" in large.json["error"]
    assert "64 levels" in deep.json["error"]


async def test_local_request_without_api_key_gets_401_before_body_is_read(a, clock):
    for method, path in ROUTES:
        for headers in {}, {"authorization": "Bearer wrong"}, {"authorization": f"Bearer {TOKEN}"}:
            response = await a.send_request(method, f"/api/events{path}", b"{", headers)
            assert (response.status, response.json) == (401, {"error": "Unauthorized"})
    assert (await a.send_request("POST", "/api/events", b" " * (9 << 20))).status == 401
    assert (
        await a.send_request("GET", "/api/events", headers=AUTH_HEADERS, from_remote_host=True)
    ).status == 200


# Reading


async def test_list_returns_newest_100_in_reverse_arrival_order_for_any_filter(a, clock):
    sent = [{"numericValue": n, "agentId": "x", "status": ["ok", "error"][n % 2]} for n in range(500)]
    for _ in range(3):  # enough to be indexed
        await write_batch(a, sent)
    await trio.sleep(1)
    for query in {}, {"agentId": "x"}, {"category": "skill"}:
        assert await list_numeric_values(a, **query) == list(range(499, 399, -1))
    assert len(await list_events(a, limit=1000)) == 1000


async def test_invalid_limit_enum_time_or_id_returns_400_with_parameter_name(a, clock):
    invalid = [("limit", value) for value in ("0", "1001", "abc", "", "1.5", "-1", "nan", "inf")]
    invalid += [(name, value) for name in [*EVENT, "status"] for value in ("nope", "")]
    invalid += [(name, value) for name in ("since", "until") for value in ("garbage", "2027-13-01", "12")]
    first = (await list_events(a))[-1]["id"]
    invalid += [("before", value) for value in ("nope", str(uuid.UUID(int=2**47)), "0" * 8 + first[8:])]
    for name, value in invalid:
        for path in ["", "/counts"] if name in ("category", "source", "since", "until") else [""]:
            response = await send_get(a, path, **{name: value})
            assert (response.status, response.json["error"].partition(":")[0]) == (400, name)


async def test_empty_and_unknown_parameters_are_ignored(a, clock):
    await write_event(a, agentId="x")
    empty = dict.fromkeys(["agentId", "taskId", "sessionId", "dataField", "since", "until", "before"], "")
    assert await list_events(a, **empty, colour="red") == await list_events(a) != []
    assert await count_events(a, **empty, colour="red") == await count_events(a) != []


async def test_data_field_filter_matches_only_top_level_string_field(a, clock):
    data_values = [{"field": "1"}, {"field": 1}, {"other": "1"}, {"in": {"field": "1"}}, {"field": "12"}]
    await write_batch(a, [{"data": data} for data in data_values])
    assert [event["data"] for event in await list_events(a, dataField="1")] == [{"field": "1"}]


async def test_counts_are_sorted_by_count_and_ignore_event_status_and_limit(a, clock):
    await write_batch(a, [{"event": name} for name in ["api.error", *["tool.end"] * 3, *["task.poll"] * 2]])
    expected = [("tool.end", 3), ("task.poll", 2), ("api.error", 1)]
    assert await count_events(a, source="cli") == expected
    assert await count_events(a, source="cli", event="tool.end", status="nope", limit="0") == expected


async def test_since_and_until_are_inclusive_in_every_timestamp_format(a, clock):
    assert EPOCH_S == 1_800_000_000  # 2027-01-15T08:00:00Z
    for number, seconds in enumerate([9.999, 10, 10.001]):
        await write_at(a, seconds, numericValue=number)
    for time_format in "T08:00:10.000Z", "T08:00:10Z", "T10:00:10+02:00", "T10:00:10 02:00", " 08:00:10":
        time = f"2027-01-15{time_format}"
        assert (await list_numeric_values(a, since=time), await list_numeric_values(a, until=time)) == (
            [2, 1],
            [1, 0],
        )
        assert await count_events(a, since=time, until=time) == [("skill.invoke", 1)]
    between = "2027-01-15T08:00:10.000400Z"
    assert (await list_numeric_values(a, since=between), await list_numeric_values(a, until=between)) == (
        [2],
        [1, 0],
    )
    assert await list_numeric_values(a, since="2027-01-15T08:00:11Z", until="2027-01-15T08:00:09Z") == []


async def test_date_without_time_is_start_of_day_for_since_and_end_for_until(a, clock):
    midnight, day = 16 * 3600, 24 * 3600
    for number, seconds in enumerate([midnight - 0.001, midnight, midnight + day - 0.001, midnight + day]):
        await write_at(a, seconds, numericValue=number)
    assert await list_numeric_values(a, since="2027-01-16", until="2027-01-16") == [2, 1]
    assert await list_numeric_values(a, since="0001-01-01", until="9999-12-31") == [3, 2, 1, 0]


async def test_backward_clock_jump_preserves_timestamps_and_arrival_order(a, clock):
    for number, seconds in enumerate([100, 200, 50, 150]):
        await write_at(a, seconds, numericValue=number)
    assert await list_numeric_values(a) == [3, 2, 1, 0]
    assert await list_numeric_values(a, since="2027-01-15T08:01:40Z", until="2027-01-15T08:02:30Z") == [3, 0]


async def test_before_pages_through_every_event_once_while_more_are_written(a, clock):
    await write_batch(a, [{"numericValue": n} for n in range(25)])
    received, before = [], ""
    while page := await list_events(a, source="cli", limit=10, before=before):
        received += [event["numericValue"] for event in page]
        before = page[-1]["id"]
        await write_event(a, numericValue=-1)
    assert received == list(range(24, -1, -1))


async def test_oversized_page_is_rejected_and_smaller_page_is_served(a, clock, monkeypatch):
    monkeypatch.setattr(list_query, "MAX_PAGE_BYTES", 25_000)
    await write_batch(a, [{"data": {"text": "x" * 10_000}}] * 3)
    response = await send_get(a, limit=3)
    assert response.status == 400
    assert "paginate with `before`" in response.json["error"]
    assert len(await list_events(a, limit=2)) == 2


async def test_sql_metacharacters_in_ids_are_matched_literally(a, clock):
    edge_cases = ["' OR 1=1 --", "%", "?1", "a\0b", "a\0c", "a", "x" * 5000]
    await write_batch(a, [{"agentId": text, "taskId": text} for text in edge_cases])
    for _ in "before it is indexed", "after":
        for text in edge_cases:
            assert [event["agentId"] for event in await list_events(a, agentId=text, taskId=text)] == [text]
            assert await count_events(a, agentId=text) == [("skill.invoke", 1)]
        for _ in range(2):
            await write_batch(a, [{}] * 500)
        await trio.sleep(1)


async def test_long_id_matches_exactly_and_has_bounded_index_key(a, clock):
    long = "x" * 10_000
    texts = [long, long + "y", long[: selection.MAX_KEY_CHARS], selection.get_id_key(long)]
    await write_batch(
        a, [{"agentId": text, "taskId": text, "sessionId": text, "data": {"field": text}} for text in texts]
    )
    for _ in "before it is indexed", "after":
        for text in texts:
            for name in "agentId", "taskId", "sessionId", "dataField":
                assert [event["agentId"] for event in await list_events(a, **{name: text})] == [text]
            assert await count_events(a, agentId=text, sessionId=text) == [("skill.invoke", 1)]
        for _ in range(2):
            await write_batch(a, [{}] * 500)
        await trio.sleep(1)
    [(longest,)] = await a.database.query("SELECT max(length(key)) FROM audit_index", ())
    assert selection.MAX_KEY_CHARS < longest < 1000
