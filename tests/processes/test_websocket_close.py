"""The close codes that a real node sends on `/events/ws`."""

import pytest
from trio_websocket import ConnectionClosed, open_websocket_url

from tests.processes.harness import TOKEN, NodeProcess


async def get_close_code(node, token, cause_close):
    url = node.url.replace("http", "ws") + "/events/ws?kind=none"
    async with open_websocket_url(url, extra_headers=[("authorization", f"Bearer {token}")]) as websocket:
        await websocket.get_message()
        cause_close()
        with pytest.raises(ConnectionClosed) as closed:
            await websocket.get_message()
        return closed.value.reason.code


@pytest.mark.timeout(60)
async def test_revoked_token_closes_with_1008_and_stop_with_1001(tmp_path):
    reader = {"name": "reader", "token": "reader-token", "permissions": ["read"]}
    with NodeProcess(tmp_path, "a") as a:
        a.reload(auth={"token": TOKEN, "tokens": [reader]})
        assert (
            await get_close_code(
                a,
                "reader-token",
                lambda: a.reload(auth={"token": TOKEN, "tokens": [], "trustLoopback": False}),
            )
            == 1008
        )
        assert await get_close_code(a, TOKEN, a.stop) == 1001
