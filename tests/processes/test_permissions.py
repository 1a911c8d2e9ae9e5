"""Tests of permissions on a real node: the socket's owner, and the token of a running task."""

import sys

from tests.processes.harness import AUTH_HEADERS, NodeProcess

# Delegates a task, which a local caller without a token may not do, then prints its own token.
DELEGATE_SCRIPT = f'"{sys.executable}" -m feedmesh send echo hello >&2 && echo "$MESH_TOKEN"'


def test_local_caller_cannot_execute_but_running_task_can(tmp_path):
    agents = {"echo": {"builtin": "echo"}, "boss": {"command": ["sh", "-c", DELEGATE_SCRIPT]}}
    with NodeProcess(tmp_path, "a", auth={"localPermissions": None}, agents=agents) as a:
        task = {"agent": "boss", "message": "go"}
        assert a.request("GET", "/mesh").status_code == (200 if sys.platform == "linux" else 401)
        assert a.request("POST", "/task", json=task).status_code == 401
        response = a.request("POST", "/task", json=task, headers=AUTH_HEADERS)
        assert response.status_code == 200, response.text
        expired_headers = {"authorization": f"Bearer {response.json()['content']}"}
        assert a.request("GET", "/traces", headers=expired_headers).status_code == 401
